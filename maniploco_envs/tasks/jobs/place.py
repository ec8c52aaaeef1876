"""LeggedPlace: set the cup down on a mark on a table."""

from typing import Any

import numpy as np

from ...core.fields import Signal
from ...core.rewards import MANIPULATION, RewardTerm, compute_inverse_distance_reward
from ...math import geometry as g
from ...physics.scene import Contact
from ...physics.state import Buffers
from ...robots.model import cylinder
from ..legged.options import LeggedOptions
from .job import Job, seeing
from .rewards import SHAPED
from .site import Site
from .things import CUP_HEIGHT, CUP_WIDTH, RED, TABLE, cup, table_centre

TOLERANCE = 0.04
REST_SECONDS = 0.3
TABLE_HEIGHTS = (0.1, 0.4)

SIGNALS = (
    Signal("cup_tilt", "rad", "from upright"),
    Signal("cup_free_speed", "m/s", "over one step; 0 while the robot touches the cup"),
)
# They saturate, or the risk of a toppled cup would outweigh every release.
GENTLENESS_TERMS = {
    "cup_tilt": RewardTerm(MANIPULATION, 0.0, lambda s: s.cup_tilt.clip(max=0.3)),
    "cup_free_speed": RewardTerm(MANIPULATION, 0.0, lambda s: s.cup_free_speed.clip(max=0.3)),
}


class LeggedPlace(Job):
    runs_on_device = True
    groups = seeing(target="where the cup's centre belongs", object="the cup's centre")
    props = (TABLE, cup("cup", RED))
    contacts = (Contact("touched", ("hand", "body"), ("cup",)),)
    markers = ((cylinder(TOLERANCE, 0.002, (0.0, 0.0, -CUP_HEIGHT / 2), colour=(0.1, 0.75, 0.3)),),)
    reward_terms = SHAPED | GENTLENESS_TERMS

    def __init__(self, options: LeggedOptions, num_envs: int) -> None:
        super().__init__(options, num_envs)
        self.allocate_signals(SIGNALS)

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        height = generator.uniform(*TABLE_HEIGHTS)
        site.put("table", table_centre(height))
        site.mark("target", (generator.uniform(-0.08, 0.08), generator.uniform(-0.15, 0.15), height + CUP_HEIGHT / 2))
        site.put_in_hand("cup", CUP_WIDTH, (0.0, 0.0, -0.015))

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        self.points["object"][:] = self.pose("cup")[:, :3]
        self.signals.cup_tilt[:] = 2 * np.arcsin(np.hypot(*self.pose("cup")[:, 4:6].T).clip(max=1))
        self.signals.cup_free_speed[:] = np.linalg.norm(self.get_velocity("cup"), axis=1) * (self.force("touched") == 0)
        offset = self.points["object"] - self.points["target"]
        is_on_target = (np.hypot(*offset[:, :2].T) < TOLERANCE) & (np.abs(offset[:, 2]) < 0.01) & self.is_upright("cup")
        is_placed = is_on_target & (self.force("touched") == 0)
        progress = 0.7 * compute_inverse_distance_reward(np.linalg.norm(offset, axis=1), 0.1) + 0.3 * is_placed
        is_on_floor = self.compute_clearance(self.points["object"]) < CUP_HEIGHT
        return progress, self.update_hold_timer(is_placed & self.is_at_rest("cup"), REST_SECONDS, stepped), is_on_floor

    def get_marker_poses(self, buffers: Buffers, env_index: int) -> list[tuple[g.Vec, g.Quat]]:
        return [(g.vec(self.points["target"][env_index]), g.IDENTITY)]
