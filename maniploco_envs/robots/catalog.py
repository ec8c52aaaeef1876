"""The robots that the keyword `robot` names."""

import importlib.metadata
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .. import validation
from .assembly import build_quadruped
from .config import ArmConfig, RobotConfig
from .go1 import GO1_WIDOWX
from .legged import Quadruped

DEFAULT_ROBOT = "go1"
UNITREE_FEET = ("FR_foot", "FL_foot", "RR_foot", "RL_foot")
# The Z1's jaw closes along its last link's z axis, so the wrist is rolled until that is horizontal.
Z1_SETTINGS = {
    "end_effector": "gripperStator",
    "end_effector_offset": (0.12, 0.0, 0.0),
    "default_joint_pos": {"joint2": 1.3, "joint3": -1.1, "joint4": -0.2, "joint6": math.pi / 2},
}


def find_example_model(relative_path: str) -> Path:
    """Return a file of the package example-robot-data, such as "go2_description/urdf/go2.urdf"."""
    try:
        distribution = importlib.metadata.distribution("example-robot-data")
    except importlib.metadata.PackageNotFoundError:
        raise ImportError("this robot's model needs the extra [robots]: pip install '.[robots]'") from None
    return Path(str(distribution.locate_file("cmeel.prefix/share/example-robot-data/robots")), relative_path)


def _configure_go2(arm: ArmConfig | None = None) -> RobotConfig:
    stance = {".L_hip_joint": 0.1, ".R_hip_joint": -0.1, ".*_thigh_joint": 0.8, ".*_calf_joint": -1.5}
    model = find_example_model("go2_description/urdf/go2.urdf")
    return RobotConfig(model, UNITREE_FEET, stance, arm, symmetry=True)


def _configure_go2_z1() -> RobotConfig:
    model = find_example_model("z1_description/urdf/z1.urdf")
    return _configure_go2(ArmConfig(model=model, mount=(0.05, 0.0, 0.06), **Z1_SETTINGS))  # type: ignore[arg-type]


def _configure_b1(model: str, arm: ArmConfig) -> RobotConfig:
    stance = {".*_thigh_joint": 0.8, ".*_calf_joint": -1.5}
    return RobotConfig(find_example_model(f"b1_description/urdf/{model}"), UNITREE_FEET, stance, arm, symmetry=True)


def _configure_b1_z1() -> RobotConfig:
    return _configure_b1("b1-z1.urdf", ArmConfig(**Z1_SETTINGS))  # type: ignore[arg-type]


def _configure_b1_xarm7() -> RobotConfig:
    model = find_example_model("xarm_description/urdf/xarm7.urdf")
    pose = {"joint2": -0.3, "joint4": 1.0, "joint6": -0.27}
    return _configure_b1("b1.urdf", ArmConfig("link_eef", model, mount=(0.15, 0.0, 0.08), default_joint_pos=pose))


def _configure_anymal_kinova() -> RobotConfig:
    stance = {"L._HAA": -0.1, "R._HAA": 0.1, ".F_HFE": 0.7, ".H_HFE": -0.7, ".F_KFE": -1.0, ".H_KFE": 1.0}
    pose = {
        ".*_joint_1": 1.5 * math.pi,
        ".*_joint_2": 7 * math.pi / 6,
        ".*_joint_3": math.pi / 3,
        ".*_joint_5": 2 * math.pi / 3,
    }
    return RobotConfig(
        find_example_model("anymal_b_simple_description/robots/anymal-kinova.urdf"),
        ("RF_FOOT", "LF_FOOT", "RH_FOOT", "LH_FOOT"),
        stance,
        ArmConfig("j2s6s200_end_effector", default_joint_pos=pose),
    )


ROBOTS: dict[str, Callable[[], RobotConfig] | RobotConfig | Quadruped] = {
    DEFAULT_ROBOT: GO1_WIDOWX,
    "go2": cache(_configure_go2),
    "go2-z1": cache(_configure_go2_z1),
    "b1-z1": cache(_configure_b1_z1),
    "b1-xarm7": cache(_configure_b1_xarm7),
    "anymal-kinova": cache(_configure_anymal_kinova),
}
"""A model is located and read only when its robot is used."""


def get_quadruped(robot: str | RobotConfig | Quadruped) -> Quadruped:
    """Return the robot with a registered name, or that of a config."""
    entry = (
        robot if isinstance(robot, RobotConfig | Quadruped) else ROBOTS[validation.check_choice("robot", robot, ROBOTS)]
    )
    config = entry() if callable(entry) else entry
    return config if isinstance(config, Quadruped) else build_quadruped(config)
