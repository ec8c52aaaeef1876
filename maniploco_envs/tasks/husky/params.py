"""The Husky's constants, sensors and on-board state, as records that compiled code can read."""

import numpy as np

from ...math.compiled import Records
from ...robots.husky import WheeledManipulator
from ...robots.kinematics import CHAIN, make_chain
from .options import CONTROL_RATE

DT = 1 / CONTROL_RATE
ARM_JOINT_COUNT = 6
FINGER_COUNT = 2
WHEEL_COUNT = 4
JOINT_COUNT = ARM_JOINT_COUNT + FINGER_COUNT + WHEEL_COUNT
ELBOW = 2
MIN_ELBOW_BEND = 0.3  # rad; past straight, the elbow would flip down onto the chassis

ROBOT_PARAMS = np.dtype(
    [
        ("arm", CHAIN),
        ("default", "f8", JOINT_COUNT),
        ("wheel_y", "f8", WHEEL_COUNT),
        ("hand_down", "f8", 4),
        ("workspace", "f8", (2, 3)),
        ("arm_mount", "f8", 3),
        ("stand_off", "f8", 2),
        *((name, "f8") for name in ("base_height", "wheel_radius", "base_speed", "turn_speed")),
        *((name, "f8") for name in ("base_acceleration", "turn_acceleration", "hand_speed", "finger_speed")),
    ]
)
SENSORS = np.dtype(
    [
        ("joint_pos", "f8", ARM_JOINT_COUNT + FINGER_COUNT),
        ("joint_vel", "f8", ARM_JOINT_COUNT + FINGER_COUNT),
        ("finger_contact", "f8", FINGER_COUNT),
        ("base_speed", "f8", 2),
        ("object_in_base", "f8", 3),
    ]
)
ONBOARD_STATE = np.dtype(
    [("hand_target", "f8", 3), ("speed", "f8"), ("yaw_rate", "f8"), ("turn_trim", "f8"), ("closing", "f8")]
)


def build_robot_params(platform: WheeledManipulator) -> Records:
    robot, params = platform.robot, np.zeros(1, ROBOT_PARAMS)
    for name in set(ROBOT_PARAMS.names or ()) & set(vars(platform)):
        params[name] = getattr(platform, name)
    params["arm"] = make_chain(robot, "hand", platform.grasp_point)
    params["arm"]["lower"][0, ELBOW] = MIN_ELBOW_BEND
    params["default"], params["finger_speed"] = robot.get_joint_values("default"), robot.joints[ARM_JOINT_COUNT].speed
    params["wheel_y"] = [link.pos[1] for link in robot.links[-WHEEL_COUNT:]]
    return params
