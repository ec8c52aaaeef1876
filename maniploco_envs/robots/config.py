"""What a user states about a robot. Everything left out is derived from the model; docs/robots.md has the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AllowInfNan, BeforeValidator, InstanceOf

from ..math.geometry import ZERO
from ..validation import Bounds, validated_dataclass
from .model import Robot, Shape

AS_TUPLE = BeforeValidator(lambda value: tuple(value) if isinstance(value, list | np.ndarray) else value)
Vec = Annotated[tuple[float, float, float], AS_TUPLE]
Coordinate = Annotated[float, AllowInfNan()]
Corner = Annotated[tuple[Coordinate, Coordinate, Coordinate], AS_TUPLE]
Length = Annotated[float, Bounds(1e-3, 10)]
Model = str | Path | InstanceOf[Robot]
"""A URDF or an MJCF file, or links that are built in Python."""
JointValues = float | Mapping[str, float] | None
"""One number for all of the limb's joints, or numbers by pattern: a regular expression for the whole joint name.

Where several patterns match a joint, the one that matches the fewest joints applies.
"""


@validated_dataclass
class MotorConfig:
    """Overrides of the motors' parameters. A single number applies to the legs in a RobotConfig."""

    _: KW_ONLY
    kp: JointValues = None
    """The PD stiffness, in N·m/rad."""
    kd: JointValues = None
    """The PD damping, in N·m·s/rad."""
    armature: JointValues = None
    """The rotor's reflected inertia, in kg·m²."""
    effort_limit: JointValues = None
    """In N·m."""
    velocity_limit: JointValues = None
    """In rad/s. An arm action of 1 moves the joint's target at 85% of it."""


@validated_dataclass
class ArmConfig(MotorConfig):
    """The chain of 4 to 7 hinges that ends at `end_effector`."""

    end_effector: str
    """The link that tracks goals. In MJCF it may be a site."""
    model: Model | None = field(default=None, repr=False)
    """The arm's own model, which is attached to the robot. None if the arm is part of the robot's model."""
    parent: str | None = None
    """The link that `model` is attached to; by default the trunk."""
    mount: Vec | None = None
    """The position of `model` in the frame of `parent`, in metres; by default the top of the trunk."""
    mount_rpy: Vec = ZERO
    """Its roll, pitch and yaw, in radians."""
    default_joint_pos: Mapping[str, float] = field(default_factory=dict)
    """In radians, by pattern."""
    end_effector_offset: Vec = ZERO
    """The point that tracks goals, in the frame of `end_effector`, in metres."""
    hand_rpy: Vec | None = None
    """The hand's frame in that of `end_effector`: x points out of the hand, and the gripper closes along y."""
    joints: Sequence[str] | None = None
    """The names of the controlled joints; by default every movable joint from the trunk to `end_effector`."""
    hand_colliders: Sequence[InstanceOf[Shape]] | None = None
    """Simpler shapes for the hand and its fingers, in the hand's frame, in the tasks that do not move the fingers."""


@validated_dataclass
class RobotConfig(MotorConfig):
    """A quadruped, with or without an arm. Movable joints outside the legs and the arm are held at their defaults."""

    model: Model = field(repr=False)
    feet: Sequence[str]
    """Four links: front right, front left, rear right, rear left. In MJCF they may be geoms or sites."""
    default_joint_pos: Mapping[str, float]
    """The standing pose in radians, by pattern. Unmatched joints default to 0."""
    arm: ArmConfig | None = None
    action_scale: JointValues = None
    """The radians that an action of 1 moves a leg joint's target from its default."""
    gait_frequency: Annotated[float, Bounds(0.1, 10)] | None = None
    """Of the trot's clock, in Hz."""
    swing_height: Length | None = None
    """Of a foot in the trot, in metres."""
    goal_height: Length | None = None
    """Of the goal frame above the ground, in metres."""
    body_box: Annotated[tuple[Corner, Corner], AS_TUPLE] | None = None
    """The lower and the upper corner, in the goal frame, of the space that goals avoid."""
    fallen_height: Length | None = None
    """The trunk's height below which the robot has fallen, in metres."""
    commands: Mapping[str, Any] = field(default_factory=dict)
    """Entries of the keyword `commands`, such as the goal ranges `l`, `p` and `y`, for its preset "train"."""
    dynamics: Mapping[str, Any] = field(default_factory=dict)
    """Entries of the keyword `dynamics`, such as `payload`, for its preset "train"."""
    symmetry: bool | Mapping[str, Annotated[tuple[str, int], AS_TUPLE]] | None = None
    """Whether training may mirror the robot. None tests the model; True compares only its joints' axes and positions.

    A mapping gives each joint's mirror joint and sign. An unlisted joint maps to itself with the sign 1.
    """

    # By identity, so that each config's model is read once.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __deepcopy__(self, memo: Any) -> "RobotConfig":
        return self  # `gym.make` copies its keywords
