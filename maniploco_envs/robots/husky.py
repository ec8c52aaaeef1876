"""The Clearpath Husky with two UR5 arms, the left one stowed. Sources: docs/robots.md."""

from dataclasses import dataclass, replace

import numpy as np

from ..math import geometry as g
from . import ur5
from .kinematics import compute_link_poses
from .model import ALONG_Y, Inertia, Joint, Link, Robot, Shape, Y, box, capsule, cylinder

YELLOW = (0.98, 0.76, 0.08)
BLACK = (0.12, 0.12, 0.13)
STEEL = (0.35, 0.36, 0.39)

WHEEL_RADIUS = 0.1651
WHEEL_WIDTH = 0.1143
TRACK = 0.5708
WHEELBASE = 0.512
AXLE_HEIGHT = 0.03282
RIGHT_MOUNT = (0.125, -0.15, 0.36)
RIGHT_MOUNT_RPY = (0.0, 0.785, -1.57)
LEFT_MOUNT = (0.125, 0.15, 0.36)
LEFT_MOUNT_RPY = (0.0, -0.785, -1.57)
READY_POSE = (1.89, -1.12, 1.27, -1.42, -2.31, -0.34)
STOWED_POSE = (1.57, -2.9297, 2.7925, -2.7164, -1.5884, 0.0)
WHEELS = {"front_left": (1, 1), "front_right": (1, -1), "rear_left": (-1, 1), "rear_right": (-1, -1)}


@dataclass(frozen=True)
class WheeledManipulator:
    """A platform for the picking task. The robot's joints are six of the arm, two fingers, then the wheels."""

    robot: Robot
    arm_mount: g.Vec
    grasp_point: g.Vec
    """The point between the fingertips, in the hand's frame."""
    hand_down: g.Quat
    """The hand's orientation in the base's frame."""
    workspace: tuple[g.Vec, g.Vec]
    """Corners of the box, in the base's frame, that the grasp point's target stays in."""
    stand_off: tuple[float, float]
    """Where in the base's frame an object is within reach, with the chassis clear of its desk."""
    base_height: float
    wheel_radius: float
    base_speed: float
    turn_speed: float
    base_acceleration: float
    turn_acceleration: float
    hand_speed: float


def _transform_shape(shape: Shape, pos: g.Vec, quat: g.Quat) -> Shape:
    return replace(shape, pos=g.add(pos, g.rotate(quat, shape.pos)), rpy=g.to_rpy(g.multiply(quat, shape.quat)))


def _get_hub_position(wheel: str) -> g.Vec:
    front, left = WHEELS[wheel]
    return (front * WHEELBASE / 2, left * TRACK / 2, AXLE_HEIGHT)


def _build_wheel(name: str) -> Link:
    # A near-sphere has one ground contact point and has an axis for the sideways friction, which lets it skid-steer.
    tyre = capsule(WHEEL_RADIUS, (0.0, -0.001, 0.0), (0.0, 0.001, 0.0))
    visuals = (
        cylinder(WHEEL_RADIUS, WHEEL_WIDTH, rpy=ALONG_Y, colour=BLACK),
        cylinder(0.085, WHEEL_WIDTH + 0.004, rpy=ALONG_Y, colour=STEEL),
        box((0.15, WHEEL_WIDTH + 0.008, 0.025), colour=YELLOW),
    )
    inertia = Inertia.from_moments(2.637, g.ZERO, (1.0, 1.0, 1.0))  # with the drive train's; the bare wheel has 0.044
    motor = Joint(f"{name}_wheel", Y, 30.0, 10.0, kd=250.0)
    return Link(
        name,
        inertia,
        "chassis",
        _get_hub_position(name),
        joint=motor,
        colliders=(tyre,),
        visuals=visuals,
        lateral_friction_ratio=0.12,
    )


def _build_chassis() -> Link:
    inertia = Inertia.from_moments(
        48.39054, (-0.0648, -0.00059, 0.07895), (2.16343, 3.53147, 4.47596), (-0.05545, -0.41084, -0.00437)
    )
    inertia += Inertia.point(0.342, (0.345, 0.0, 0.573))  # the camera
    tower, head = (
        box((0.3, 0.24, 0.17), (0.1, 0.0, 0.325), colour=STEEL),
        box((0.05, 0.16, 0.04), (0.335, 0.0, 0.573), colour=BLACK),
    )
    visuals = [
        box((0.84, 0.43, 0.12), (0.0, 0.0, 0.06), colour=BLACK),
        box((0.9, 0.43, 0.11), (0.0, 0.0, 0.175), colour=YELLOW),
        box((0.78, 0.5709, 0.018), (0.0, 0.0, 0.2385), colour=BLACK),
        *(capsule(0.018, (x, -0.267, 0.09), (x, 0.267, 0.09), BLACK) for x in (-0.4757, 0.4757)),
        tower,
        cylinder(0.025, 0.31, (0.335, 0.0, 0.4), colour=STEEL),
        head,
    ]
    for mount, rpy in ((RIGHT_MOUNT, RIGHT_MOUNT_RPY), (LEFT_MOUNT, LEFT_MOUNT_RPY)):
        inertia += Inertia.point(ur5.BASE_MASS, mount)
        visuals.append(_transform_shape(ur5.BASE, mount, g.from_rpy(*rpy)))
    stowed = Robot((Link("chassis", inertia), *ur5.ur5("chassis", LEFT_MOUNT, LEFT_MOUNT_RPY, STOWED_POSE)))
    poses = compute_link_poses(stowed, g.ZERO, g.IDENTITY, stowed.get_joint_values("default"))
    for link, (pos, quat) in zip(stowed.links[1:], poses[1:], strict=True):
        inertia += Inertia.point(link.inertia.mass, np.add(pos, g.rotate(quat, g.vec(link.inertia.com))))
        visuals += [_transform_shape(shape, pos, quat) for shape in link.visuals]
    colliders = (
        box((0.9874, 0.5709, 0.2475), (0.0, 0.0, 0.12375)),
        box((0.05, 0.16, 0.35), (0.335, 0.0, 0.42)),  # the camera's mast
        # The tyres' true outline, for collisions with the desk.
        *(cylinder(WHEEL_RADIUS, TRACK + WHEEL_WIDTH, (x * WHEELBASE / 2, 0.0, AXLE_HEIGHT), ALONG_Y) for x in (1, -1)),
    )
    return Link("chassis", inertia, colliders=colliders, visuals=tuple(visuals))


HUSKY_UR5 = WheeledManipulator(
    robot=Robot(
        (_build_chassis(), *ur5.ur5("chassis", RIGHT_MOUNT, RIGHT_MOUNT_RPY, READY_POSE), *map(_build_wheel, WHEELS))
    ),
    arm_mount=RIGHT_MOUNT,
    grasp_point=(0.0, 0.0, ur5.FINGERTIP),
    hand_down=(0.0, 0.0, 1.0, 0.0),
    workspace=((0.66, -0.36, -0.03), (0.99, 0.05, 0.56)),
    stand_off=(0.93, -0.12),
    base_height=WHEEL_RADIUS - AXLE_HEIGHT,
    wheel_radius=WHEEL_RADIUS,
    base_speed=1.0,
    turn_speed=1.0,
    base_acceleration=1.0,
    turn_acceleration=1.0,
    hand_speed=0.5,
)
