"""The Interbotix WidowX 250s. Sources: docs/robots.md."""

import math

from ..math.geometry import ZERO, Vec
from .config import ArmConfig
from .model import ALONG_X, ALONG_Y, Inertia, Joint, Link, Robot, Shape, X, Y, Z, box, capsule, cylinder

BLACK = (0.13, 0.13, 0.15)
METAL = (0.72, 0.74, 0.78)
ORANGE = (0.95, 0.5, 0.1)

XM430_STALL_TORQUE = 4.1  # N·m at 12 V; the shoulder and the elbow have two servos each
HAND_POINT = (0.093575, 0.0, 0.0)
FINGER_OFFSET = 0.026  # half open
FINGER = Inertia.from_moments(0.016246, (0.079816, 0.0, 0.0), (1.5506e-6, 4.731e-6, 3.7467e-6))
PALM = (
    box((0.043, 0.034, 0.048), (0.0215, 0.0, 0.008), colour=BLACK),
    box((0.023, 0.1, 0.03), (0.0545, 0.0, 0.0), colour=METAL),
)


def _build_rotor_inertia(axis: Vec, moment: float) -> Inertia:
    """Approximate a geared servo's rotor, which PyBullet cannot model and without which its PD loop is unstable."""
    x, y, z = (moment if along else moment / 2 for along in axis)
    return Inertia.from_moments(0.0, ZERO, (x, y, z))


def _build_palm_inertia() -> Inertia:
    frame = Inertia.from_moments(
        0.001, ZERO, (0.001, 0.001, 0.001)
    )  # the source gives three massless frames this inertia
    return (
        Inertia.from_moments(0.072885, (0.021631, 0.0, 0.01141), (1.836e-5, 2.537e-5, 1.674e-5), (0.0, -4.34e-7, 0.0))
        + Inertia.from_moments(0.00434, (0.049346, 0.0, 0.0), (1.1156e-6, 5.923e-7, 5.743e-7))
        + Inertia.from_moments(
            0.034199, (0.052687, 0.0, 0.004962), (2.843e-5, 7.4125e-6, 2.86e-5), (0.0, 1.3889e-6, 0.0)
        )
        + frame.translate((0.043, 0.0, 0.0))
        + frame.translate((0.066, 0.0, 0.0))
        + frame.translate(HAND_POINT)
    )


def _build_pad(y: float) -> Shape:
    return box((0.05, 0.01, 0.022), (0.085, y, 0.0), colour=ORANGE)


def _build_finger(side: str, sign: float, mimic_joint: str | None) -> Link:
    name, pad = f"widow_{side}_finger", (_build_pad(sign * 0.005),)
    joint = Joint(
        name,
        (0.0, sign, 0.0),
        5.0,
        1.0,
        0.001,
        0.037,
        kp=800.0,
        kd=3.0,
        is_prismatic=True,
        mimic_joint=mimic_joint,
    )
    return Link(
        f"{side}_finger", FINGER, "hand", joint=joint, colliders=pad, visuals=pad, friction=1.2, spin_friction=0.005
    )


def _build_servo(name: str, axis: Vec, effort: float, kp: float, kd: float, lower: float, upper: float) -> Joint:
    return Joint(name, axis, effort, math.pi, math.radians(lower), math.radians(upper), kp=kp, kd=kd)


def _build_model() -> Robot:
    links = (
        Link(
            "arm_base",
            Inertia.from_moments(
                0.538736, (-0.0380446, 6.139e-4, 0.0193354), (6.921e-4, 2.115e-3, 2.524e-3), (1.635e-5, -4.642e-5, 7e-7)
            ),
            visuals=(box((0.17, 0.11, 0.07), (-0.03, 0.0, 0.035), colour=BLACK),),
        ),
        Link(
            "shoulder",
            Inertia.from_moments(0.480879, (2.23e-5, 4.15e-5, 0.0066287), (5.557e-4, 3.79e-4, 5.889e-4))
            + _build_rotor_inertia(Z, 0.02),
            "arm_base",
            (0.0, 0.0, 0.072),
            joint=_build_servo("widow_waist", Z, XM430_STALL_TORQUE, 60.0, 3.5, -180, 180),
            visuals=(
                cylinder(0.05, 0.012, (0.0, 0.0, 0.004), colour=METAL),
                box((0.05, 0.09, 0.05), (0.0, 0.0, 0.03), colour=BLACK),
            ),
        ),
        Link(
            "upper_arm",
            Inertia.from_moments(
                0.430811, (0.0171605, 0.0, 0.191323), (3.587e-3, 3.463e-3, 4.566e-4), (0.0, -4.272e-4, 0.0)
            )
            + _build_rotor_inertia(Y, 0.04),
            "shoulder",
            (0.0, 0.0, 0.03865),
            joint=_build_servo("widow_shoulder", Y, 2 * XM430_STALL_TORQUE, 100.0, 5.0, -108, 114),
            colliders=(capsule(0.03, (0.0, 0.0, 0.02), (0.025, 0.0, 0.24)),),
            visuals=(
                cylinder(0.022, 0.105, rpy=ALONG_Y, colour=METAL),
                box((0.024, 0.04, 0.25), (0.0, 0.0, 0.125), colour=METAL),
                box((0.075, 0.085, 0.036), (0.025, 0.0, 0.25), colour=BLACK),
            ),
        ),
        Link(
            "forearm",
            Inertia.from_moments(
                0.234589, (0.107963, 1.159e-4, 0.0), (3.971e-5, 8.878e-4, 8.88e-4), (2.3528e-6, 0.0, 0.0)
            )
            + _build_rotor_inertia(Y, 0.017),
            "upper_arm",
            (0.04975, 0.0, 0.25),
            joint=_build_servo("widow_elbow", Y, 2 * XM430_STALL_TORQUE, 60.0, 2.0, -123, 92),
            colliders=(capsule(0.025, (0.01, 0.0, 0.0), (0.245, 0.0, 0.0)),),  # covers the rolling half too
            visuals=(
                cylinder(0.02, 0.095, rpy=ALONG_Y, colour=METAL),
                box((0.13, 0.024, 0.024), (0.065, 0.0, 0.0), colour=METAL),
                box((0.05, 0.042, 0.042), (0.15, 0.0, 0.0), colour=BLACK),
            ),
        ),
        Link(
            "lower_forearm",
            Inertia.from_moments(
                0.220991, (0.0374395, 0.00522252, 0.0), (6.369e-5, 1.677e-4, 1.834e-4), (2.292e-5, 0.0, 0.0)
            )
            + _build_rotor_inertia(X, 0.003),
            "forearm",
            (0.175, 0.0, 0.0),
            joint=_build_servo("widow_forearm_roll", X, 2.0, 10.0, 0.3, -180, 180),
            visuals=(
                cylinder(0.017, 0.03, (0.015, 0.0, 0.0), ALONG_X, METAL),
                box((0.06, 0.046, 0.034), (0.058, 0.0, 0.0), colour=BLACK),
            ),
        ),
        Link(
            "wrist",
            Inertia.from_moments(
                0.084957, (0.04236, -1.07e-5, 0.010577), (2.822e-5, 3.082e-5, 3.152e-5), (0.0, -2.548e-6, 0.0)
            ),
            "lower_forearm",
            (0.075, 0.0, 0.0),
            joint=_build_servo("widow_wrist_angle", Y, XM430_STALL_TORQUE, 15.0, 0.4, -100, 123),
            visuals=(
                cylinder(0.016, 0.056, rpy=ALONG_Y, colour=METAL),
                box((0.045, 0.034, 0.048), (0.042, 0.0, 0.008), colour=BLACK),
            ),
        ),
    )
    palm = Link(
        "hand",
        _build_palm_inertia(),
        "wrist",
        (0.065, 0.0, 0.0),
        joint=_build_servo("widow_wrist_rotate", X, 1.0, 5.0, 0.15, -180, 180),
        colliders=PALM,
        visuals=PALM,
    )
    return Robot((*links, palm, _build_finger("left", 1.0, None), _build_finger("right", -1.0, "widow_left_finger")))


def widowx(parent: str | None, mount: Vec) -> ArmConfig:
    """Return the arm, mounted at `mount` (metres) on the link `parent`, or on the trunk if that is None."""
    return ArmConfig(
        "hand",
        _build_model(),
        parent,
        mount,
        default_joint_pos={".*_finger": FINGER_OFFSET},
        end_effector_offset=HAND_POINT,
        hand_rpy=ZERO,
        hand_colliders=(capsule(0.028, (-0.03, 0.0, 0.0), (0.081, 0.0, 0.0)),),
    )
