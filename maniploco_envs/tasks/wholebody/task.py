"""WholeBodyTracking: follow a speed, a yaw rate and a moving hand goal. `tasks/legged/` has its other terms."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from ... import validation
from ...core.task import View
from ...math import geometry as g
from ...math import poses
from ...math.compiled import Records
from ...physics.state import Buffers
from ...robots.legged import FOOT_COUNT, Quadruped
from ...robots.model import Robot, Shape, capsule, sphere
from ...robots.symmetry import Mirror, find_quadruped_mirror
from ..legged.options import LeggedOptions, Orientation
from ..legged.ranges import COMMANDS, OPTIONAL_COMMANDS, Presets, resolve_commands
from ..legged.signals import HAND_METRICS, METRIC_SIGNALS
from ..legged.task import LeggedTask
from ..legged.terrain_observations import build_terrain_mirrors
from .rewards import TERM_NAMES, build_reward

GREEN = (0.1, 0.85, 0.3)


@validation.validated_dataclass
class WholeBodyOptions(LeggedOptions):
    commands: str | Mapping[str, Any] = "train"
    orientation: Orientation = "reachable"
    reward: Literal["shaped", "paper"] = "shaped"
    goal_frame: Literal["base", "world"] = "base"

    command_presets: ClassVar[Presets] = COMMANDS

    def __post_init__(self) -> None:
        if self.has_world_goal and not self.quadruped.arm.links:
            raise validation.UsageError("goal_frame='world' gives only the hand's goal, and this robot has no arm")

    @property
    def has_world_goal(self) -> bool:
        return self.goal_frame == "world"

    def resolve_commands(self) -> dict[str, Any]:
        """Return every entry of the keyword `commands`. A world-frame goal has no sideways speed."""
        commands = resolve_commands(self.commands, self.quadruped, self.command_presets)
        if self.has_world_goal and isinstance(self.commands, Mapping) and self.commands.get("vy") is not None:
            raise validation.UsageError(
                "with goal_frame='world' the policy chooses its own speeds; remove vy from commands"
            )
        return commands | {"vy": None} if self.has_world_goal else commands

    def build_ranges(self) -> Records:
        return self._build_ranges(self.resolve_commands(), self.orientation)


class WholeBodyTracking(LeggedTask):
    Options: ClassVar[type] = WholeBodyOptions
    updatable_options = (*LeggedTask.updatable_options, "commands", "orientation")
    built_in_reward_names = TERM_NAMES
    runs_on_device = True
    metrics: tuple[str, ...] = tuple(signal.name for signal in METRIC_SIGNALS)
    view = View(distance=1.75, azimuth=125, elevation=18, look_at=(0.1, 0.0, 0.45))
    markers: tuple[tuple[Shape, ...], ...] = (
        (
            sphere(0.018, colour=GREEN),
            capsule(0.005, g.ZERO, (0.09, 0.0, 0.0), GREEN),
            capsule(0.004, (0.0, -0.05, 0.0), (0.0, 0.05, 0.0), GREEN),
        ),
    )

    def __init__(self, options: WholeBodyOptions, num_envs: int) -> None:
        super().__init__(options, num_envs, options.quadruped)
        commands = [name for name in OPTIONAL_COMMANDS if self.constants.ranges[f"has_{name}"][0]]
        self.metrics += tuple(f"{name}_error" for name in commands)
        self.metrics += ("arrived", "arrived_position_error") if options.has_world_goal else ()
        self.reward_terms, self.reward_floor = build_reward(
            options.reward, options.controller, self.quadruped, commands, self.observes_ground
        )
        self.mirrors = _find_mirrors(self.quadruped, self.scene.robot)
        if not self.quadruped.arm.links:
            self.metrics, self.markers = tuple(name for name in self.metrics if name not in HAND_METRICS), ()

    def get_marker_poses(self, buffers: Buffers, env_index: int) -> list[poses.Pose]:
        if not self.markers:
            return []
        (origin, yaw), command = self.get_goal_frame(env_index), self.env_states["command"][env_index]
        name = "target" if self.options.has_world_goal else "goal"
        pose = g.vec(command[f"{name}_pos"]), g.quat(command[f"{name}_quat"])
        return [poses.compose((origin, g.from_yaw(yaw)), pose)]


def _find_mirrors(quadruped: Quadruped, robot: Robot) -> dict[str, Mirror]:
    joints = find_quadruped_mirror(quadruped, robot)
    if joints is None:
        return {}
    feet = Mirror(np.array([1, 0, 3, 2]), np.ones(FOOT_COUNT, int))
    return build_terrain_mirrors(feet) | {
        "joints": joints,
        "joint_order": joints._replace(signs=np.abs(joints.signs)),
        "arm": joints.select(0, quadruped.arm_joint_count),
        "legs": joints.select(quadruped.arm_joint_count, quadruped.joint_count),
        "feet": feet,
    }
