"""A short form of RobotConfig for a quadruped that carries the WidowX."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from ..math.geometry import Vec
from .assembly import build_quadruped, list_leg_joints
from .config import RobotConfig
from .widowx import widowx


def read_quadruped(
    path: str | Path,
    feet: Sequence[str],
    stance: Sequence[float],
    arm_mount: Vec,
    kp: float | None = None,
    kd: float | None = None,
) -> RobotConfig:
    """Read a quadruped, and put the WidowX on its back.

    Args:
        path: The URDF or MJCF file.
        feet: The foot links' names: front right, front left, rear right, rear left.
        stance: The default angles in radians, from the hip downward: for each leg in turn, or once for all.
        arm_mount: The position of the arm's base in the trunk's frame, in metres.
        kp: The leg joints' stiffness, in N·m/rad. By default it follows from the robot's mass and height.
        kd: The leg joints' damping, in N·m·s/rad; likewise.
    """
    legs = list_leg_joints(path, feet)
    names = [name for leg in legs for name in leg]
    if len(stance) not in (len(legs[0]), len(names)):
        raise ValueError(f"stance must have {len(legs[0])} or {len(names)} angles, not {len(stance)}")
    angles = {name: float(stance[index % len(stance)]) for index, name in enumerate(names)}
    config = RobotConfig(path, tuple(feet), angles, widowx(None, arm_mount), kp=kp, kd=kd)
    if held_joints := [name for name in build_quadruped(config).held_joints if not name.startswith("widow_")]:
        warnings.warn(
            f"{path}: the joints {held_joints} are held at 0, with their links' mass; to control them as the arm in "
            "place of the WidowX, use RobotConfig with an ArmConfig",
            stacklevel=2,
        )
    return config
