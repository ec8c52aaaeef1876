"""The Unitree Go1 with a WidowX 250s on its back. Sources: docs/robots.md."""

import math

from ..math.geometry import ZERO, Vec
from .config import RobotConfig
from .model import ALONG_X, ALONG_Y, Inertia, Joint, Link, Robot, X, Y, box, capsule, cylinder, sphere
from .widowx import widowx

SILVER = (0.78, 0.8, 0.83)
SLATE = (0.36, 0.39, 0.44)
RUBBER = (0.1, 0.1, 0.11)
SEGMENT_LENGTH = 0.213
LEG_NAMES = ("FR", "FL", "RR", "RL")


def _build_joint(name: str, axis: Vec, lower: float, upper: float, effort: float, speed: float) -> Joint:
    return Joint(f"{name}_joint", axis, effort, speed, lower, upper)


def _build_leg(name: str) -> tuple[Link, ...]:
    front, left = (1.0 if name[0] == "F" else -1.0), (1.0 if name[1] == "L" else -1.0)
    hip, thigh, calf, foot = (f"{name}_{part}" for part in ("hip", "thigh", "calf", "foot"))
    return (
        Link(
            hip,
            Inertia.from_moments(
                0.591,
                (-0.00541 * front, -0.00074 * left, 6e-6),
                (3.74268e-4, 6.35924e-4, 4.57647e-4),
                (3.68444e-5 * front * left, -9.868e-7 * front, -1.1729e-6 * left),
            ),
            "trunk",
            (0.1881 * front, 0.04675 * left, 0.0),
            joint=_build_joint(hip, X, -0.863, 0.863, effort=23.7, speed=30.1),
            visuals=(cylinder(0.046, 0.055, (0.0, 0.033 * left, 0.0), ALONG_Y, SLATE),),
        ),
        Link(
            thigh,
            Inertia.from_moments(
                0.92,
                (-0.003468, -0.018947 * left, -0.032736),
                (5.851561e-3, 5.596155e-3, 1.07157e-3),
                (1.7833e-6 * left, 3.28291e-4, 2.14307e-5 * left),
            ),
            hip,
            (0.0, 0.08 * left, 0.0),
            joint=_build_joint(thigh, Y, -0.686, 4.501, effort=23.7, speed=30.1),
            colliders=(capsule(0.017, (0.0, 0.0, -0.017), (0.0, 0.0, 0.017 - SEGMENT_LENGTH)),),
            visuals=(
                cylinder(0.044, 0.036, rpy=ALONG_Y, colour=SILVER),
                capsule(0.019, ZERO, (0.0, 0.0, -SEGMENT_LENGTH), SILVER),
            ),
        ),
        Link(
            calf,
            Inertia.from_moments(
                0.131,
                (0.006286, 0.001307, -0.122269),
                (2.939186e-3, 2.955769e-3, 3.02734e-5),
                (1.4409e-6, -1.0536e-4, -2.43978e-5),
            ),
            thigh,
            (0.0, 0.0, -SEGMENT_LENGTH),
            joint=_build_joint(calf, Y, -2.818, -0.888, effort=35.55, speed=20.06),
            # The last 2 cm of the calf lie inside the foot.
            colliders=(capsule(0.008, ZERO, (0.0, 0.0, 0.028 - SEGMENT_LENGTH)),),
            visuals=(capsule(0.011, ZERO, (0.0, 0.0, -SEGMENT_LENGTH), SLATE),),
        ),
        Link(
            foot,
            Inertia.solid(0.06, sphere(0.02)),
            calf,
            (0.0, 0.0, -SEGMENT_LENGTH),
            colliders=(sphere(0.02),),
            visuals=(sphere(0.02, colour=RUBBER),),
        ),
    )


TRUNK = Link(
    "trunk",
    Inertia.from_moments(
        5.204, (0.0223, 0.002, -0.0005), (0.0168352, 0.0656071, 0.0742721), (4.636e-4, 2.368e-4, 3.667e-5)
    )
    + Inertia.from_moments(0.001, (-0.01592, -0.06659, -0.00617), (1e-4, 1e-4, 1e-4)),  # the IMU
    colliders=(box((0.3762, 0.0935, 0.114)),),
    visuals=(
        box((0.27, 0.18, 0.11), colour=SILVER),
        box((0.5, 0.0935, 0.1), (0.01, 0.0, 0.0), colour=SILVER),
        box((0.03, 0.08, 0.08), (0.27, 0.0, 0.0), colour=RUBBER),
        cylinder(0.011, 0.01, (0.285, 0.02, 0.012), ALONG_X, (0.3, 0.6, 0.95)),
        cylinder(0.011, 0.01, (0.285, -0.02, 0.012), ALONG_X, (0.3, 0.6, 0.95)),
    ),
)
GO1_WIDOWX = RobotConfig(
    model=Robot((TRUNK, *(link for name in LEG_NAMES for link in _build_leg(name)))),
    feet=tuple(f"{name}_foot" for name in LEG_NAMES),
    default_joint_pos={".L_hip_joint": 0.1, ".R_hip_joint": -0.1, ".*_thigh_joint": 0.8, ".*_calf_joint": -1.5},
    arm=widowx("trunk", (0.03, 0.0, 0.057)),
    goal_height=0.44,
    body_box=((-0.2, -0.15, -math.inf), (0.3, 0.15, -0.02)),
    fallen_height=0.15,
)
