"""LeggedPick: lift a cup from the floor or a low table."""

import math
from typing import Any, Literal

import numpy as np

from ... import validation
from ...core.task import Capture
from ...math import geometry as g
from ...physics.scene import Contact
from ...physics.state import Buffers
from ...robots.model import Shape
from ..legged.options import LeggedOptions
from .job import Job, seeing
from .site import Site
from .things import BLUE, CUP_HEIGHT, RED, TABLE, cup, table_centre

MIN_LIFT_HEIGHT = 0.1
HOLD_SECONDS = 0.5
TABLE_HEIGHTS = (0.05, 0.3)
NEAR_DISTANCE_RANGE = (0.08, 0.15)  # from the cup to a front foot, or to the other cups
CLUTTER_NAMES = ("other_1", "other_2", "other_3")


@validation.validated_dataclass
class PickOptions(LeggedOptions):
    surface: Literal["any", "floor", "table"] = "any"
    near: bool = False
    clutter: bool = False
    perception: Literal["state", "camera"] = "state"

    def __post_init__(self) -> None:
        if self.near and (self.surface == "table" or self.clutter):
            raise ValueError("near=True puts the cup on the floor by a foot, with no room for a table or clutter")
        if self.near and not self.build_terrain().is_flat:
            raise ValueError("near=True stands the cup on the ground by a foot, which needs terrain='flat'")


class LeggedPick(Job):
    runs_on_device = True
    Options = PickOptions
    groups = seeing(
        target="the cup's centre",
        **dict.fromkeys(CLUTTER_NAMES, "a cup of the clutter; the target, if there is none or a camera looks"),
    )
    contacts = (Contact("left", ("left",), ("cup",)), Contact("right", ("right",), ("cup",)))
    standoff = 0.46
    updatable_options = (*Job.updatable_options, "surface", "near")

    def __init__(self, options: PickOptions, num_envs: int) -> None:
        self._clutter_names = CLUTTER_NAMES if options.clutter else ()
        self.props = (TABLE, *(cup(name, BLUE) for name in self._clutter_names))
        lid: tuple[Shape, ...] = ()
        self.uses_cameras = self.localizes_by_camera = options.perception == "camera"
        if self.localizes_by_camera:
            from . import tag_localization  # needs OpenCV

            arm, lid = options.quadruped.arm, tag_localization.LID
            self.props += (tag_localization.SIGN,)
            self._localizer = tag_localization.CupLocalizer(
                options.quadruped.robot.links[len(arm.links)].name, arm.hand_point, num_envs
            )
            self._cup_estimates = self._localizer.points  # as attributes, these two are part of `get_state`
            self._has_seen_lid = self._localizer.has_seen_lid
        self.props += (cup("cup", RED, lid),)
        self._resting_heights = np.zeros(num_envs)
        super().__init__(options, num_envs)

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        options = self.options
        on_table = options.surface == "table" or (options.surface == "any" and generator.random() < 0.5)
        height = generator.uniform(*TABLE_HEIGHTS) if on_table and not options.near else 0.0
        if options.near:
            x, y, _ = site.link_pose(self.quadruped.legs[generator.integers(2)][-1].name)[0]
            site.heading = site.robot_heading
            bearing = site.heading + generator.uniform(-math.pi / 2, math.pi / 2)
            site.origin = g.add((x, y, 0.0), g.from_spherical((generator.uniform(*NEAR_DISTANCE_RANGE), 0.0, bearing)))
        site.put(
            "table", table_centre(height or (-1.0 if self.scene.terrain.is_flat else 0.0))
        )  # a cup needs a level base
        centre = height + CUP_HEIGHT / 2
        self._resting_heights[site.env_index] = site.origin[2] + centre
        site.put("cup", (0.0, 0.0, centre))
        if self.localizes_by_camera:
            site.put("sign", g.add((0.0, 0.0, centre), self._localizer.sign_offset))
        first_bearing = generator.uniform(0, 2 * math.pi)
        for index, name in enumerate(self._clutter_names):
            bearing = first_bearing + index * 2 * math.pi / 3 + generator.uniform(-0.6, 0.6)
            x, y, _ = g.from_spherical((generator.uniform(*NEAR_DISTANCE_RANGE), 0.0, bearing))
            site.put(name, (g.clamp(x, -0.12, 0.12), y, centre))  # on the table's top

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        for point, prop in zip(self.points.values(), ("cup", *(self._clutter_names or ["cup"] * 3)), strict=True):
            point[:] = self.pose(prop)[:, :3]
        is_held = (self.force("left") > 0) & (self.force("right") > 0)
        lift_fraction = (self.points["target"][:, 2] - self._resting_heights) / MIN_LIFT_HEIGHT
        success = self.update_hold_timer(is_held & (lift_fraction >= 1), HOLD_SECONDS, stepped)
        has_clutter_fallen = np.zeros_like(success)
        for name in self._clutter_names:
            success &= self.is_upright(name)
            has_clutter_fallen |= self.pose(name)[:, 2] < self._resting_heights - 0.015
        return is_held * (0.3 + 0.7 * lift_fraction.clip(0, 1)), success, has_clutter_fallen

    def update_cameras(self, buffers: Buffers, env_ids: np.ndarray, capture: Capture) -> None:
        super().update_cameras(buffers, env_ids, capture)
        if self.localizes_by_camera:
            self._localizer.update(self.env_states, self.robot_params[0], env_ids, capture)
            self.observe_points(np.repeat(self._localizer.points[:, None], len(self.points), axis=1), env_ids)
