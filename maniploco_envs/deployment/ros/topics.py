"""Every topic, declared once for the node that publishes it and the node that subscribes to it."""

from typing import Any, NamedTuple

from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, Image, Imu, JointState
from std_msgs.msg import Bool, Float64, Float64MultiArray, String

BASE_FRAME = "base_link"
GOAL_FRAME = "goal"
IMU_FRAME = "imu_link"
ODOMETRY_FRAME = "odom"


class Topic(NamedTuple):
    parameter: str
    """The node's parameter that renames it."""
    name: str
    message: Any
    latched: bool = False
    """Whether a late subscriber receives the last message."""


JOINT_STATES = Topic("joint_states_topic", "joint_states", JointState)
EMERGENCY_STOP = Topic("emergency_stop_topic", "platform/emergency_stop", Bool)
TWIST = Topic("twist_topic", "cmd_vel", TwistStamped)
STATE = Topic("state_topic", "policy/state", String, latched=True)
TRUTH = Topic("truth_topic", "simulator/truth", String)

ODOMETRY = Topic("odometry_topic", "platform/odom", Odometry)
HUSKY_IMU = Topic("imu_topic", "sensors/imu_0/data", Imu)
FINGER_CONTACT = Topic("finger_contact_topic", "gripper/contact", Float64MultiArray)
OBJECT = Topic("object_topic", "object_pose", PoseStamped)
ARM_COMMAND = Topic("arm_command_topic", "forward_position_controller/commands", Float64MultiArray)
GRIPPER_COMMAND = Topic("gripper_command_topic", "gripper/command", Float64)

IMAGE = Topic("image_topic", "image_raw", Image)
CAMERA_INFO = Topic("camera_info_topic", "camera_info", CameraInfo)
CAMERA_POSE = Topic("camera_pose_topic", "camera_pose", PoseStamped)

IMU = Topic("imu_topic", "imu", Imu)
FOOT_CONTACT = Topic("foot_contact_topic", "foot_contact", Float64MultiArray)
TRUNK_POSTURE = Topic("trunk_posture_topic", "trunk_posture", Float64MultiArray)
BASE_ODOMETRY = Topic("odometry_topic", "odom", Odometry)
HAND_GOAL = Topic("hand_goal_topic", "hand_goal", PoseStamped)
JOINT_COMMAND = Topic("joint_command_topic", "joint_command", Float64MultiArray)

ENABLE, STREAM_SENSORS = "policy/enable", "simulator/sensors"
"""Services of the type std_srvs/SetBool."""
