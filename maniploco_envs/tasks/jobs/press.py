"""LeggedPress: push a spring-loaded button on a wall."""

from typing import Any

import numpy as np

from ...physics.scene import Contact, Prop, Spring
from ...robots.model import ALONG_X, Inertia, Link, cylinder
from .job import Job, seeing
from .site import Site
from .things import WALL, WALL_CENTRE

PRESS_DEPTH = 0.005
SPRING_FORCE = 5.0
HEIGHT_RANGE = (0.3, 0.9)
PROTRUSION = 0.02  # m, from the wall to the button's face

_CAP = (cylinder(0.025, 2 * PROTRUSION, rpy=ALONG_X, colour=(0.85, 0.1, 0.1)),)
BUTTON = Link("button", Inertia.from_moments(0.1, (0.0, 0.0, 0.0), (1e-4, 1e-4, 1e-4)), colliders=_CAP, visuals=_CAP)


class LeggedPress(Job):
    runs_on_device = True
    groups = seeing(target="the middle of the button's face, before it moves")
    props = (WALL, Prop("button", (BUTTON,), fixed=True, spring=Spring(travel=0.01, force=SPRING_FORCE)))
    contacts = (Contact("pushed", ("hand",), ("button",)),)
    clearance = 0.15

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        height = generator.uniform(*HEIGHT_RANGE)
        site.put("wall", WALL_CENTRE)
        site.put("button", (0.0, 0.0, height))
        site.mark("target", (-PROTRUSION, 0.0, height))

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        depth = np.linalg.norm(self.pose("button")[:, :3] - self.points["target"], axis=1) - PROTRUSION
        pressed = (depth / PRESS_DEPTH).clip(0, 1) * (self.force("pushed") > 0)
        return pressed, pressed == 1, False
