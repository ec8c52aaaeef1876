"""The data types that describe robots and props. SI units; x forward, y left, z up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..math import geometry as g
from ..math import poses
from ..math.geometry import ZERO, Quat, Vec, from_rpy
from .mesh import Colour, Mesh

GRAVITY = 9.81  # m/s²

GREY: Colour = (0.6, 0.6, 0.6)

ALONG_X: Vec = (0.0, math.pi / 2, 0.0)
ALONG_Y: Vec = (math.pi / 2, 0.0, 0.0)
X: Vec = (1.0, 0.0, 0.0)
Y: Vec = (0.0, 1.0, 0.0)
Z: Vec = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Shape:
    """A primitive or a mesh in its link's frame. `size` is the full extent; round shapes run along their own z."""

    kind: Literal["box", "sphere", "cylinder", "capsule", "mesh"]
    size: Vec
    pos: Vec = ZERO
    rpy: Vec = ZERO
    colour: Colour = GREY
    mesh: Mesh | None = None
    """For the kind "mesh", which does not use `size`. A part's own colour takes precedence over `colour`."""

    @property
    def quat(self) -> Quat:
        return from_rpy(*self.rpy)

    @property
    def radius(self) -> float:
        return self.size[0] / 2

    @property
    def length(self) -> float:
        """The length of the cylindrical part, without a capsule's caps."""
        return self.size[2] - (self.size[0] if self.kind == "capsule" else 0.0)

    def transform(self, frame: poses.Pose) -> "Shape":
        """Return the shape, which is given in `frame`, in the parent of `frame`."""
        pos, quat = poses.compose(frame, (self.pos, self.quat))
        return replace(self, pos=pos, rpy=poses.compute_rpy(quat))


def box(size: Vec, pos: Vec = ZERO, rpy: Vec = ZERO, colour: Colour = GREY) -> Shape:
    return Shape("box", size, pos, rpy, colour)


def sphere(radius: float, pos: Vec = ZERO, colour: Colour = GREY) -> Shape:
    return Shape("sphere", (2 * radius, 2 * radius, 2 * radius), pos, ZERO, colour)


def cylinder(radius: float, length: float, pos: Vec = ZERO, rpy: Vec = ZERO, colour: Colour = GREY) -> Shape:
    return Shape("cylinder", (2 * radius, 2 * radius, length), pos, rpy, colour)


def capsule(radius: float, start: Vec, end: Vec, colour: Colour = GREY) -> Shape:
    x, y, z = (b - a for a, b in zip(start, end, strict=True))
    middle = (start[0] + x / 2, start[1] + y / 2, start[2] + z / 2)
    rpy = (0.0, math.atan2(math.hypot(x, y), z), math.atan2(y, x))
    return Shape("capsule", (2 * radius, 2 * radius, math.hypot(x, y, z) + 2 * radius), middle, rpy, colour)


@dataclass(frozen=True, eq=False)
class Inertia:
    """Mass (...), centre of mass (..., 3) and the tensor about it (..., 3, 3), in link axes. `+` combines two."""

    mass: np.ndarray
    com: np.ndarray
    tensor: np.ndarray

    @classmethod
    def from_moments(cls, mass: float, com: Vec, diagonal: Vec, products: Vec = ZERO) -> "Inertia":
        """Build an inertia from the tensor's `diagonal` and its `products`, the xy, xz and yz entries."""
        (xx, yy, zz), (xy, xz, yz) = diagonal, products
        return cls(np.array(mass), np.array(com), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]))

    @classmethod
    def point(cls, mass: ArrayLike, com: ArrayLike) -> "Inertia":
        return cls(np.asarray(mass), np.asarray(com), np.zeros((3, 3)))

    @classmethod
    def solid(cls, mass: float, shape: Shape) -> "Inertia":
        """Return the inertia of an axis-aligned box, cylinder or sphere of uniform density."""
        divisors = {"box": (12, 12, 12), "cylinder": (16, 16, 12), "sphere": (20, 20, 20)}[shape.kind]
        x, y, z = (mass * extent**2 / divisor for extent, divisor in zip(shape.size, divisors, strict=True))
        return cls.from_moments(mass, shape.pos, (y + z, x + z, x + y))

    def translate(self, offset: ArrayLike) -> "Inertia":
        return Inertia(self.mass, self.com + np.asarray(offset), self.tensor)

    def transform(self, frame: poses.Pose) -> "Inertia":
        """Return the inertia, which is given in `frame`, in the parent of `frame`."""
        rotation = poses.rotation_matrix(frame[1])
        return Inertia(self.mass, rotation @ self.com + frame[0], rotation @ self.tensor @ rotation.T)

    def __add__(self, other: "Inertia") -> "Inertia":
        mass = self.mass + other.mass
        if not mass.any():
            return Inertia(mass, self.com, self.tensor + other.tensor)
        com_offset = other.com - self.com
        outer = com_offset[..., :, None] * com_offset[..., None, :]
        parallel_axis_term = (com_offset**2).sum(-1)[..., None, None] * np.eye(3) - outer
        tensor = self.tensor + other.tensor + (self.mass * other.mass / mass)[..., None, None] * parallel_axis_term
        return Inertia(mass, self.com + (other.mass / mass)[..., None] * com_offset, tensor)

    @cached_property
    def principal(self) -> tuple[np.ndarray, np.ndarray]:
        """Principal moments (..., 3), and the quaternion (..., 4) of their axes."""
        if not (self.tensor * (1 - np.eye(3))).any():  # keep the link's axes: engines have fast paths for them
            moments = np.diagonal(self.tensor, axis1=-2, axis2=-1)
            return moments, np.broadcast_to([1.0, 0.0, 0.0, 0.0], (*moments.shape[:-1], 4))
        from scipy.spatial.transform import Rotation  # slow to import

        moments, axes = np.linalg.eigh(self.tensor)
        axes[..., 2] *= np.linalg.det(axes)[..., None]
        return moments, Rotation.from_matrix(axes).as_quat(scalar_first=True)


MASSLESS = Inertia.point(0.0, ZERO)


@dataclass(frozen=True)
class Joint:
    """A revolute or prismatic joint with its motor.

    With `kp` above zero the motor is a PD controller on a position target. Otherwise it is a stiff speed servo,
    and `kd` is its gain in an engine that needs one. Either stays within `effort`.
    """

    name: str
    axis: Vec
    effort: float
    speed: float
    lower: float = -math.inf
    upper: float = math.inf
    default: float = 0.0
    kp: float = 0.0
    kd: float = 0.0
    is_prismatic: bool = False
    armature: float = 0.0
    """The reflected inertia of the motor's rotor."""
    damping: float = 0.0
    """The passive viscous friction."""
    friction: float = 0.0
    """The passive dry friction, as a torque or a force."""
    mimic_joint: str | None = None
    """A joint that this one is geared to. The engines simulate only a ratio of one to one."""
    mimic_coefficients: tuple[float, float] = (0.0, 1.0)
    """This joint's position is the first, plus the second times the position of `mimic_joint`."""
    is_self_locking: bool = False
    """A load cannot back-drive it upward. The task moves its upper limit, through the drive's `upper_limit`."""


@dataclass(frozen=True)
class Link:
    """A rigid part, placed in its parent's frame. Without a joint it is fixed to the parent."""

    name: str
    inertia: Inertia
    parent: str | None = None
    pos: Vec = ZERO
    rpy: Vec = ZERO
    joint: Joint | None = None
    colliders: tuple[Shape, ...] = ()
    visuals: tuple[Shape, ...] = ()
    friction: float = 1.0
    """A contact's coefficient is the product of both sides'."""
    lateral_friction_ratio: float = 1.0
    """A wheel's friction along its axle, as a fraction of `friction`."""
    spin_friction: float = 0.0
    """The torsional friction in metres: the resisting torque about the contact normal, per newton."""
    roll_friction: float = 0.0
    """The rolling friction in metres, without which a ball never stops."""

    @property
    def quat(self) -> Quat:
        return from_rpy(*self.rpy)

    @property
    def pose(self) -> poses.Pose:
        return self.pos, self.quat

    def compute_pose(self, joint_pos: float) -> poses.Pose:
        """Return the pose in the parent's frame with the joint, if there is one, at `joint_pos`."""
        if self.joint is None:
            return self.pose
        if self.joint.is_prismatic:
            return poses.apply(self.pose, g.scale(self.joint.axis, joint_pos)), self.quat
        return self.pos, g.multiply(self.quat, g.quat_from_axis_angle(self.joint.axis, joint_pos))

    def with_pose(self, pose: poses.Pose) -> "Link":
        return replace(self, pos=pose[0], rpy=poses.compute_rpy(pose[1]))

    def with_joint(self, **changes: Any) -> "Link":
        assert self.joint is not None
        return replace(self, joint=replace(self.joint, **changes))


@dataclass(frozen=True)
class Robot:
    """A tree of links on a free base, each chain listed whole before the next. Joints keep the links' order."""

    links: tuple[Link, ...] = field(repr=False)

    @cached_property
    def joints(self) -> tuple[Joint, ...]:
        return tuple(link.joint for link in self.links if link.joint)

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def total_mass(self) -> float:
        """The mass in kg, without payloads."""
        return float(sum(link.inertia.mass for link in self.links))

    @property
    def default_joint_pos(self) -> np.ndarray:
        return self.get_joint_values("default")

    @property
    def joint_pos_limits(self) -> np.ndarray:
        """(joints, 2): the lower and the upper limit, which are infinite for a continuous joint."""
        return np.stack([self.get_joint_values("lower"), self.get_joint_values("upper")], axis=1)

    @property
    def joint_vel_limits(self) -> np.ndarray:
        return self.get_joint_values("speed")

    @property
    def joint_effort_limits(self) -> np.ndarray:
        return self.get_joint_values("effort")

    @property
    def kp(self) -> np.ndarray:
        return self.get_joint_values("kp")

    @property
    def kd(self) -> np.ndarray:
        return self.get_joint_values("kd")

    def find_joints(self, names: Sequence[str]) -> np.ndarray:
        """Return the index of each joint in `names`."""
        return np.array([self.joint_names.index(name) for name in names], dtype=int)

    @cached_property
    def self_locking_joints(self) -> tuple[Joint, ...]:
        return tuple(joint for joint in self.joints if joint.is_self_locking)

    @cached_property
    def link_index(self) -> dict[str, int]:
        return {link.name: index for index, link in enumerate(self.links)}

    def get_joint_values(self, attribute: str) -> np.ndarray:
        return np.array([getattr(joint, attribute) for joint in self.joints], dtype=float)

    def chain(self, tip: str) -> list[int]:
        """Return the indices of the links from the base (exclusive) to `tip`."""
        link = self.links[self.link_index[tip]]
        return [*self.chain(link.parent), self.link_index[tip]] if link.parent else []
