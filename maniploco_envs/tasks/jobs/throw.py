"""LeggedThrow: throw a ball into a bin that the hand must stay away from."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...core.rewards import compute_inverse_distance_reward
from ...physics.scene import Prop
from ...robots.model import Inertia, Link, box, sphere
from ..legged.options import LeggedOptions
from .job import Job, seeing
from .site import Site
from .things import rigid

BIN_WIDTH = 0.35
BIN_HEIGHT = 0.3
BIN_WALL = 0.01
MIN_HAND_DISTANCE = 0.25
REST_SECONDS = 0.3
BALL_WIDTH = 0.045
PLINTH_HEIGHT = 0.5

_SIDES = tuple(
    box(
        (BIN_WALL if x else BIN_WIDTH, BIN_WALL if y else BIN_WIDTH, BIN_HEIGHT),
        (x * (BIN_WIDTH - BIN_WALL) / 2, y * (BIN_WIDTH - BIN_WALL) / 2, -BIN_HEIGHT / 2),
        colour=(0.2, 0.5, 0.4),
    )
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
)
BIN = Link("bin", Inertia.from_moments(1.0, (0.0, 0.0, 0.0), (0.1, 0.1, 0.1)), colliders=_SIDES, visuals=_SIDES)
PLINTH = rigid("plinth", 1.0, box((BIN_WIDTH, BIN_WIDTH, PLINTH_HEIGHT), colour=(0.5, 0.5, 0.5)))
BALL = replace(
    rigid("ball", 0.05, sphere(BALL_WIDTH / 2, colour=(0.95, 0.75, 0.1))), spin_friction=0.002, roll_friction=0.002
)


class LeggedThrow(Job):
    runs_on_device = True
    groups = seeing(target="the middle of the bin's opening", object="the ball")
    props: tuple[Prop, ...] = (Prop("bin", (BIN,), fixed=True), Prop("ball", (BALL,)))
    engine_defaults: ClassVar = {"mujoco": {"physics_rate": 400}}  # at 200 Hz, the ball creeps out of a swinging hand
    focus, standoff = "object", 1.0

    def __init__(self, options: LeggedOptions, num_envs: int) -> None:
        if not options.build_terrain().is_flat:
            self.props = (*self.props, Prop("plinth", (PLINTH,), fixed=True))  # the bin has no bottom of its own
        super().__init__(options, num_envs)

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        if not self.scene.terrain.is_flat:
            site.put("plinth", (0.0, 0.0, -PLINTH_HEIGHT / 2))
        site.put("bin", (0.0, 0.0, BIN_HEIGHT))
        site.mark("target", (0.0, 0.0, BIN_HEIGHT))
        site.put_in_hand("ball", BALL_WIDTH, (-0.003, 0.0, 0.0))

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        self.points["object"][:] = ball = self.pose("ball")[:, :3]
        is_below_rim, rim_distance = (
            ball[:, 2] - self.site_heights < BIN_HEIGHT - BALL_WIDTH,
            self._compute_rim_distance(ball),
        )
        is_inside = is_below_rim & (rim_distance == 0)
        is_hand_too_close = self._compute_rim_distance(self.hand) < MIN_HAND_DISTANCE
        missed = (self.compute_clearance(ball) < BALL_WIDTH) & ~is_inside
        settled = self.update_hold_timer(is_inside & self.is_at_rest("ball"), REST_SECONDS, stepped)
        return (compute_inverse_distance_reward(rim_distance, 0.3) + is_inside) / 2, settled, is_hand_too_close | missed

    def _compute_rim_distance(self, points: np.ndarray) -> np.ndarray:
        """Return the horizontal distance of `points` from the bin, which is 0 above it."""
        pose = self.pose("bin")
        (dx, dy, _), w, z = (points - pose[:, :3]).T, pose[:, 3], pose[:, 6]
        cosine, sine = w * w - z * z, 2 * w * z  # of the bin's yaw
        offsets = cosine * dx + sine * dy, cosine * dy - sine * dx
        return np.hypot(*(np.maximum(np.abs(offset) - BIN_WIDTH / 2, 0) for offset in offsets))
