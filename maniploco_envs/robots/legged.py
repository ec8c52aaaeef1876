"""A quadruped as the legged tasks use it: a RobotConfig with its files read and its defaults derived."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..math.geometry import ZERO, Vec
from .model import MASSLESS, Inertia, Link, Robot

FOOT_COUNT = 4


@dataclass(frozen=True)
class Gripper:
    palm: Link
    """The arm's last link, without its fingers."""
    fingers: tuple[Link, ...]
    """Two fingers, the left first, or one jaw that closes on the palm. Positive joint positions open them."""
    lever: float
    """The gap in metres is this times the sum of the fingers' positions."""
    grasp_offset: Vec
    """From the hand point to where the closed fingers meet, in the hand's frame."""
    opening_side: int
    """The direction along the hand's y in which a single jaw opens; 0 for two fingers."""

    def get_grasp_offset(self, width: float) -> Vec:
        """Return the centre of a held object that is `width` metres wide, from the hand point, in the hand's frame."""
        x, y, z = self.grasp_offset
        return x, y + self.opening_side * width / 2, z


@dataclass(frozen=True)
class Arm:
    links: tuple[Link, ...]
    """One for each joint. The last is the hand, whose x axis points out of it."""
    mount: Vec
    """The arm's base, in the trunk's frame."""
    base: Inertia
    """The part that is bolted to the trunk, in the trunk's frame. Payloads act on it."""
    hand_point: Vec
    """The point that tracks goals, in the hand's frame."""
    shoulder: Vec
    """The second joint's position in the trunk's frame."""
    length: float
    """The largest distance from the shoulder to the hand point, in metres."""
    has_closed_form: bool = False
    """Whether the arm is laid out like the WidowX, which has closed-form inverse kinematics."""
    gripper: Gripper | None = None
    """The articulated gripper that the jobs use. In the tracking task, the hand is one rigid link."""


NO_ARM = Arm((), ZERO, MASSLESS, ZERO, ZERO, 0.0)


@dataclass(frozen=True)
class Scale:
    """A robot's measures as multiples of those of the Go1 with the WidowX, for which the constants are given."""

    height: float = 1.0
    mass: float = 1.0
    arm_length: float = 1.0
    arm_mass: float = 1.0
    arm_speed: float = 1.0


@dataclass(frozen=True, eq=False)
class Quadruped:
    """The fields that RobotConfig also has are described there."""

    trunk: Link
    """Its inertia excludes the arm's base. Its x axis points forward, and its z axis upward."""
    legs: tuple[tuple[Link, ...], ...]
    """Front right, front left, rear right, rear left. A leg's last link is its foot."""
    arm: Arm
    foot_points: tuple[Vec, ...]
    """The centre of the sphere that approximates each foot's sole, in the foot's frame."""
    foot_radius: float
    standing_height: float
    scale: Scale
    leg_action_scale: tuple[float, ...]
    gait_frequency: float
    swing_height: float
    goal_height: float
    body_box: tuple[Vec, Vec]
    fallen_height: float
    commands: Mapping[str, Any]
    dynamics: Mapping[str, Any]
    symmetry: bool | Mapping[str, tuple[str, int]] | None
    held_joints: tuple[str, ...]
    """The model's movable joints outside the legs and the arm."""
    overlapping_links: tuple[tuple[str, str], ...]
    """The pairs whose colliders intersect in the default pose. They never collide."""

    @cached_property
    def robot(self) -> Robot:
        """The complete robot; the arm's joints come first, as in the packed action."""
        trunk = replace(self.trunk, inertia=self.trunk.inertia + self.arm.base)
        return Robot((trunk, *self.arm.links, *(link for leg in self.legs for link in leg)))

    @property
    def arm_joint_count(self) -> int:
        return len(self.arm.links)

    @property
    def joint_count(self) -> int:
        return len(self.robot.joints)

    def without_fingers(self) -> "Quadruped":
        assert self.arm.gripper is not None
        return replace(self, arm=replace(self.arm, links=(*self.arm.links[:-1], self.arm.gripper.palm)))
