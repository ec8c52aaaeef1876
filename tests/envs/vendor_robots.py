"""A config for each quadruped URDF in example-robot-data and pybullet_data."""

from pathlib import Path

import pybullet_data

from maniploco_envs.robots import RobotConfig
from maniploco_envs.robots.catalog import find_example_model

BULLET_DATA = Path(pybullet_data.getDataPath())
SIDES = ("FR", "FL", "RR", "RL")
UNITREE_STANCE = {".*(thigh|upper)_joint": 0.8, ".*(calf|lower)_joint": -1.5}
ANYMAL_STANCE = {".F_HFE": 0.6, ".H_HFE": -0.6, ".F_KFE": -0.9, ".H_KFE": 0.9}
SOLO_STANCE = {"F._HFE": 0.8, "[HB]._HFE": -0.8, "F._KFE": -1.6, "[HB]._KFE": 1.6}
LAIKAGO_STANCE = {".*lower_leg_2_upper_leg_joint": -0.7}
GHOST_STANCE = {"[0246]": 0.7, "[1357]": 1.4}


def configure(path, foot, stance, sides=SIDES):
    model = BULLET_DATA / path if (BULLET_DATA / path).exists() else find_example_model(path)
    return RobotConfig(model, [foot.format(side) for side in sides], stance)


ANYMAL_SIDES = ("RF", "LF", "RH", "LH")
WORD_SIDES = ("front_right", "front_left", "back_right", "back_left")
VENDOR_ROBOTS = {
    path: configure(path, *arguments)
    for paths, *arguments in [
        (
            [f"{name}_description/urdf/{name}.urdf" for name in ("a1", "b1", "go1", "go2", "laikago")]
            + ["b1_description/urdf/b1-z1.urdf"],
            "{}_foot",
            UNITREE_STANCE,
        ),
        (
            [
                "anymal_b_simple_description/robots/anymal.urdf",
                "anymal_b_simple_description/robots/anymal-kinova.urdf",
                "anymal_c_simple_description/urdf/anymal.urdf",
            ],
            "{}_FOOT",
            ANYMAL_STANCE,
            ANYMAL_SIDES,
        ),
        (
            ["hyq_description/robots/hyq_no_sensors.urdf"],
            "{}_foot",
            {".f_hfe_joint": 0.75, ".h_hfe_joint": -0.75, ".f_kfe_joint": -1.5, ".h_kfe_joint": 1.5},
            ("rf", "lf", "rh", "lh"),
        ),
        ([f"solo_description/robots/solo{n}.urdf" for n in ("", 12)], "{}_FOOT", SOLO_STANCE, ("FR", "FL", "HR", "HL")),
        (["quadruped_description/urdf/quadruped.urdf"], "{}_contact", SOLO_STANCE, ("FR", "FL", "BR", "BL")),
        (["centauro_description/urdf/centauro.urdf"], "wheel_{}", {"ankle_yaw_1": 0}, (2, 1, 4, 3)),
        (["quadruped/spirit40newer.urdf"], "{}_toe", {".*upper_joint": -0.7, ".*lower_joint": 1.4}),
        (["a1/a1.urdf", "aliengo/aliengo.urdf"], "{}_toe", UNITREE_STANCE),
        (
            [f"laikago/laikago_toes{name}.urdf" for name in ("", "_limits", "_zup", "_zup_lores")],
            "toe{}",
            LAIKAGO_STANCE,
        ),
        (["laikago/laikago.urdf"], "{}_lower_leg", LAIKAGO_STANCE),
        (
            ["mini_cheetah/mini_cheetah.urdf"],
            "toe_{}",
            {"abduct_.*_to_thigh.*": -0.8, "thigh_.*_to_knee.*": 1.6},
            ("fr", "fl", "hr", "hl"),
        ),
        ([f"quadruped/{name}.urdf" for name in ("vision60", "spirit40")], "toe{}", GHOST_STANCE, (2, 0, 3, 1)),
    ]
    for path in paths
}
