"""The keywords of the legged tasks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, get_args

from ... import validation
from ...math.compiled import Records
from ...robots.catalog import DEFAULT_ROBOT, get_quadruped
from ...robots.legged import Quadruped
from ...robots.model import Robot
from ...terrains.terrain import Terrain, parse_terrain
from ...validation import Bounds, Check, Fraction
from .ranges import build_ranges, resolve_commands, resolve_dynamics

Orientation = Literal["reachable", "so3", "free"]
ORIENTATIONS = get_args(Orientation)
REACHABLE, SO3, FREE = range(3)

_OWN_GAINS: dict[str, Any] = dict.fromkeys(("arm_kp", "arm_kd", "leg_kp", "leg_kd"))
GAINS = {"default": _OWN_GAINS, "paper": _OWN_GAINS | {"arm_kp": 5.0, "arm_kd": 0.5}}
MAX_GAIN = 1e5
DEFAULT_SMOOTHING = 0.6  # m
TERRAIN_MARGIN = 0.1  # m beyond the robot's reach

TerrainKeyword = Annotated[Any, Check(lambda _, terrain: parse_terrain(terrain))]


@validation.validated_dataclass
class LeggedOptions:
    """The keywords that every legged task takes. `build_ranges` checks the ranges, whose limits depend on the robot."""

    dynamics: str | Mapping[str, Any] = "train"
    gains: str | Mapping[str, Any] = "default"
    pushes: Any = 0.0
    sensor_noise: Any = 0.0
    action_delay: Any = 0.0
    contact_faults: Fraction = 0.0
    extremes: Annotated[float, Bounds(0, 0.99)] = 0.0
    physics_rate: Literal[100, 200, 400, 1000] = 200
    robot: Annotated[Any, Check(lambda _, robot: get_quadruped(robot))] = DEFAULT_ROBOT
    """A registered name, or a RobotConfig."""
    collisions: Literal["task", "all"] = "task"
    controller: Literal["none", "observe", "residual"] = "observe"
    """Each built-in id registers its own default; this one applies to users' jobs."""
    arm_action: Literal["delta", "position"] = "delta"
    terrain: TerrainKeyword = "flat"
    ground_smoothing: Annotated[float, Bounds(0, 5)] | None = None
    """None is 0 for the terrain "rough" alone, and otherwise DEFAULT_SMOOTHING."""
    curriculum: bool = False
    height_scan: bool = False
    images: Sequence[Literal["head", "wrist"]] = ()
    image_width: Annotated[int, Bounds(16, 2048)] = 160
    gait_frequency_scale: Annotated[float, Bounds(0.25, 2)] = 1.0

    @property
    def quadruped(self) -> Quadruped:
        return get_quadruped(self.robot)

    def build_ranges(self) -> Records:
        """Return an array of one RANGES record, with everything that episodes sample from."""
        return self._build_ranges(resolve_commands("train", self.quadruped), "reachable")

    @property
    def has_world_goal(self) -> bool:
        return False

    def build_terrain(self) -> Terrain:
        quadruped, smoothing = self.quadruped, self.ground_smoothing
        if smoothing is None:
            smoothing = 0.0 if self.terrain == "rough" else DEFAULT_SMOOTHING
        reach = max(math.hypot(*quadruped.arm.shoulder[:2]) + quadruped.arm.length, 2 * quadruped.standing_height)
        terrain = Terrain(parse_terrain(self.terrain), reach + TERRAIN_MARGIN, smoothing, self.curriculum)
        if self.curriculum and terrain.is_flat:
            raise validation.UsageError("curriculum=True changes the terrain's difficulty, and the terrain is flat")
        return terrain

    def _build_ranges(self, commands: Mapping[str, Any], orientation: str) -> Records:
        quadruped = self.quadruped
        values = {**vars(self), **commands, **resolve_dynamics(self.dynamics, quadruped)}
        return build_ranges(values | {"orientation": ORIENTATIONS.index(orientation)}, quadruped)

    def build_robot(self, quadruped: Quadruped) -> Robot:
        """Return the robot with the chosen PD gains."""
        robot, arm = quadruped.robot, len(quadruped.arm.links)
        gains = {"kp": robot.get_joint_values("kp"), "kd": robot.get_joint_values("kd")}
        for key, value in validation.resolve_preset("gains", self.gains, GAINS).items():
            limb, gain = key.split("_")
            part = gains[gain][:arm] if limb == "arm" else gains[gain][arm:]
            if value is not None:
                values = value if isinstance(value, list | tuple) else [value] * len(part)
                if len(values) != len(part):
                    raise ValueError(f"{key} must be one number or {len(part)}, not {len(values)}")
                part[:] = [validation.check_number(key, each, 1e-3, MAX_GAIN) for each in values]
        tuned = {
            joint: replace(joint, kp=kp, kd=kd)
            for joint, kp, kd in zip(robot.joints, gains["kp"], gains["kd"], strict=True)
        }
        return Robot(tuple(replace(link, joint=tuned[link.joint]) if link.joint else link for link in robot.links))
