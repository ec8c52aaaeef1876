"""The Universal Robots UR5 with a Robotiq three-finger hand. Sources: docs/robots.md."""

import math
from collections.abc import Sequence

from ..math import geometry as g
from .model import Inertia, Joint, Link, Shape, Y, Z, box, capsule, cylinder

ALUMINIUM = (0.8, 0.82, 0.85)
BLUE = (0.47, 0.68, 0.85)
BLACK = (0.14, 0.14, 0.16)

OPENING = 0.167
CLOSING_SPEED = 0.11
GRIP_FORCE = 60.0
PALM_FACE = 0.0508
FINGERTIP = 0.1557
"""Along the hand's z axis, which points out of the palm. The fingers close along its y."""
PAD = (0.0308, 0.016, FINGERTIP - PALM_FACE)
PAIR_SPACING = 0.04  # the two fingers on one side, drawn together as in the hand's pinch mode
HALF_PI = math.pi / 2

# name, position, rpy, effort, mass, centre of mass, principal moments
_CHAIN: tuple[tuple[str, g.Vec, g.Vec, float, float, g.Vec, g.Vec], ...] = (
    (
        "shoulder_pan",
        (0.0, 0.0, 0.089159),
        g.ZERO,
        150,
        3.7,
        (0.0, -0.00193, -0.02561),
        (0.0149724, 0.0149724, 0.0104063),
    ),
    (
        "shoulder_lift",
        g.ZERO,
        (HALF_PI, 0.0, 0.0),
        150,
        8.393,
        (-0.2125, 0.0, 0.11336),
        (0.0151074, 0.1338858, 0.1338858),
    ),
    ("elbow", (-0.425, 0.0, 0.0), g.ZERO, 150, 2.33, (-0.24225, 0.0, 0.0265), (0.004095, 0.0312168, 0.0312168)),
    (
        "wrist_1",
        (-0.39225, 0.0, 0.10915),
        g.ZERO,
        28,
        1.219,
        (0.0, -0.01634, -0.0018),
        (0.0020139, 0.0020139, 0.0021942),
    ),
    (
        "wrist_2",
        (0.0, -0.09465, 0.0),
        (HALF_PI, 0.0, 0.0),
        28,
        1.219,
        (0.0, 0.01634, -0.0018),
        (0.001831, 0.001831, 0.0021942),
    ),
    (
        "wrist_3",
        (0.0, 0.0823, 0.0),
        (HALF_PI, math.pi, math.pi),
        28,
        0.1879,
        (0.0, 0.0, -0.001159),
        (8.062e-5, 8.062e-5, 1.3212e-4),
    ),
)
_VISUALS: dict[str, tuple[Shape, ...]] = {
    "shoulder_pan": (cylinder(0.06, 0.14, colour=BLUE),),
    "shoulder_lift": (
        cylinder(0.06, 0.15, (0.0, 0.0, 0.125), colour=BLUE),
        capsule(0.045, (0.0, 0.0, 0.135), (-0.425, 0.0, 0.135), ALUMINIUM),
        cylinder(0.058, 0.13, (-0.425, 0.0, 0.135), colour=BLUE),
    ),
    "elbow": (
        cylinder(0.056, 0.1, (0.0, 0.0, 0.02), colour=ALUMINIUM),
        capsule(0.037, (0.0, 0.0, 0.016), (-0.392, 0.0, 0.016), ALUMINIUM),
        cylinder(0.04, 0.11, (-0.392, 0.0, 0.01), colour=BLUE),
    ),
    "wrist_1": (
        cylinder(0.039, 0.05, (0.0, 0.0, -0.03), colour=ALUMINIUM),
        cylinder(0.04, 0.11, rpy=(HALF_PI, 0.0, 0.0), colour=BLUE),
    ),
    "wrist_2": (
        cylinder(0.039, 0.05, (0.0, 0.0, -0.03), colour=ALUMINIUM),
        cylinder(0.04, 0.11, rpy=(HALF_PI, 0.0, 0.0), colour=BLUE),
    ),
    "wrist_3": (cylinder(0.037, 0.07, (0.0, 0.0, 0.002), colour=ALUMINIUM),),
}
_COLLIDERS: dict[str, tuple[Shape, ...]] = {
    "elbow": (capsule(0.05, (0.0, 0.0, 0.016), (-0.392, 0.0, 0.016)),),
    "wrist_2": (capsule(0.05, (0.0, 0.0, -0.095), g.ZERO),),
}
BASE = cylinder(0.074, 0.05, (0.0, 0.0, 0.005), colour=ALUMINIUM)
BASE_MASS = 4.0


def _build_finger(name: str, side: float, offsets: Sequence[float], mimic_joint: str | None) -> Link:
    """Return a finger link. Its joint position is half the gap."""
    middle = (PALM_FACE + FINGERTIP) / 2
    pads = tuple(box(PAD, (x, side * PAD[1] / 2, middle), colour=BLACK) for x in offsets)
    knuckles = tuple(
        box((PAD[0], 0.04, 0.03), (x, -side * 0.004, PALM_FACE - 0.015), colour=ALUMINIUM) for x in offsets
    )
    slide = Joint(
        name,
        g.scale(Y, side),
        GRIP_FORCE,
        CLOSING_SPEED / 2,
        0.0,
        OPENING / 2,
        OPENING / 2,
        kd=1500.0,
        is_prismatic=True,
        armature=10.0,
        mimic_joint=mimic_joint,
    )
    inertia = Inertia.solid(0.3, box(PAD, (0.0, side * PAD[1] / 2, middle)))
    return Link(name, inertia, "hand", joint=slide, colliders=pads, visuals=pads + knuckles, spin_friction=0.005)


def ur5(parent: str, mount: g.Vec, mount_rpy: g.Vec, pose: Sequence[float]) -> tuple[Link, ...]:
    """Return the links of the arm and hand. `mount` positions the UR base frame; `pose` is the default joint angles."""
    links: list[Link] = []
    for (name, pos, rpy, effort, mass, com, moments), angle in zip(_CHAIN, pose, strict=True):
        if not links:  # the chain starts in the base frame rotated by 180°
            base = g.multiply(g.from_rpy(*mount_rpy), g.from_yaw(math.pi))
            pos, rpy = g.add(mount, g.rotate(base, pos)), g.to_rpy(base)
        limit = math.pi if name == "elbow" else 2 * math.pi
        armature = effort / 25  # enough for a gain as stiff as PyBullet's servo; a softer arm hides collisions
        joint = Joint(name, Z, effort, math.pi, -limit, limit, angle, kd=400 * armature, armature=armature)
        links.append(
            Link(
                name,
                Inertia.from_moments(mass, com, moments),
                parent,
                pos,
                rpy,
                joint,
                _COLLIDERS.get(name, ()),
                _VISUALS[name],
            )
        )
        parent = name
    palm = box((0.1302, 0.1332, PALM_FACE + 0.054), (0.0, 0.0, (PALM_FACE - 0.054) / 2), colour=BLACK)
    force_sensor = cylinder(0.0375, 0.0375, (0.0, 0.0, -0.073))
    inertia = Inertia.solid(1.7, palm) + Inertia.solid(0.65, force_sensor)
    return (
        *links,
        Link(
            "hand", inertia, parent, (0.0, 0.0, 0.09148), (0.0, 0.0, 0.75 * math.pi), colliders=(palm,), visuals=(palm,)
        ),
        _build_finger("thumb", 1.0, (0.0,), None),
        _build_finger("fingers", -1.0, (-PAIR_SPACING / 2, PAIR_SPACING / 2), "thumb"),
    )
