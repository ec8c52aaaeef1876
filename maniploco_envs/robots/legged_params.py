"""A Quadruped's constants as one record that compiled code can read."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, Records, compiled
from .defaults import is_roll_joint
from .kinematics import CHAIN, allocate_jacobian, compute_tip_pose, make_chain
from .legged import FOOT_COUNT, Quadruped
from .model import GRAVITY, Robot
from .tree import compute_default_pose

CONTROL_RATE = 50
DT = 1 / CONTROL_RATE
ELBOW = 2
MIN_ELBOW_BEND = 0.1  # rad
ARM_SPEED_FRACTION = 0.85  # of the servos' limit, which leaves a margin for overshoot
MAX_JOINT_OFFSET = 2 * math.pi  # rad from the default: the observation's bound, and so a continuous joint's limit
JOINT_ATTRIBUTES = ("default", "lower", "upper", "speed", "kp", "kd", "effort")
BASE_COMMANDS = ("vx", "vy", "yaw_rate", "height", "pitch")
SETTINGS = ("foot_radius", "standing_height", "goal_height", "fallen_height", "gait_frequency", "swing_height")


class Layout(NamedTuple):
    """What the sizes of a robot's records and spaces depend on. The arm's joints come before the legs'."""

    arm_joint_count: int
    leg_joint_count: int
    size_class: int = 1
    """The factor on the bounds of observed lengths. It is above 1 only for a very large robot."""

    @property
    def joint_count(self) -> int:
        return self.arm_joint_count + self.leg_joint_count


GO1_LAYOUT = Layout(6, 12)


def get_layout(params: Record) -> Layout:
    size_class = math.ceil(max(params["standing_height"] / 0.7, params["arm_length"] / 1.4))
    return Layout(len(params["arm_position_scale"]), len(params["leg_action_scale"]), size_class)


@cache
def build_params_dtype(arm_joint_count: int, leg_joint_count: int) -> np.dtype:
    return np.dtype(
        [
            ("arm", CHAIN),
            ("ik_arm", CHAIN),  # the same at the action's speeds, with limits that keep a closed-form arm's elbow up
            ("legs", CHAIN, FOOT_COUNT),
            *((name, "f8", (arm_joint_count + leg_joint_count,)) for name in JOINT_ATTRIBUTES),
            ("leg_action_scale", "f8", (leg_joint_count,)),
            ("is_hip_roll", "f8", (leg_joint_count,)),
            ("arm_position_scale", "f8", (arm_joint_count,)),  # rad for an action of 1, with arm_action="position"
            ("stance", "f8", (FOOT_COUNT, 3)),  # the feet at the default angles, in the base's frame
            ("arm_length", "f8"),  # from the shoulder to the hand, at full stretch
            ("hand_length", "f8"),  # from the arm's last joint but one to the hand point
            ("weight", "f8"),  # N, of the trunk and the arm
            ("mount", "f8", 3),
            ("shoulder", "f8", 3),
            ("grasp_offset", "f8", 3),  # these two are the gripper's
            ("opening_side", "f8"),
            ("body_box", "f8", (2, 3)),
            ("workspace", "f8", (3, 2)),  # the ranges of l, p and y to which external goals are clamped
            ("base_limits", "f8", (len(BASE_COMMANDS), 2)),  # the same for the base's commands
            ("gait_frequency_scale", "f8"),  # the keyword, which `gait_frequency` includes
            ("has_world_goal", "?"),
            ("observes_ground", "?"),  # in the privileged observation
            *((name, "f8") for name in (*SETTINGS, "height_scale", "arm_mass_scale")),
            *((name, "?") for name in ("has_closed_form", "has_controller", "is_residual", "is_arm_action_position")),
        ],
        align=True,
    )


def set_action_mode(params: Records, controller: str, arm_action: str) -> None:
    """Store the values of the keywords `controller` and `arm_action`."""
    if controller != "none" and (joint_count := params["legs"]["size"][0, 0]) != 3:
        raise ValueError(
            f"controller={controller!r} needs legs of 3 joints, and this robot's have {joint_count}; "
            "use controller='none'"
        )
    params["has_controller"] = controller != "none"
    params["is_residual"] = controller == "residual"
    params["is_arm_action_position"] = arm_action == "position"


def build_robot_params(quadruped: Quadruped, robot: Robot) -> Records:
    """Return an array of one record, without the commands' limits. `robot` is `quadruped.robot` with chosen gains."""
    arm_joint_count, tree = quadruped.arm_joint_count, {link.name: link for link in robot.links}
    params = np.zeros(1, build_params_dtype(arm_joint_count, quadruped.joint_count - arm_joint_count))
    for name in JOINT_ATTRIBUTES:
        params[name] = robot.get_joint_values(name)
    params["lower"] = np.maximum(params["lower"], params["default"] - MAX_JOINT_OFFSET)
    params["upper"] = np.minimum(params["upper"], params["default"] + MAX_JOINT_OFFSET)
    for index, (leg, point) in enumerate(zip(quadruped.legs, quadruped.foot_points, strict=True)):
        params["legs"][0, index] = chain = make_chain(robot, leg[-1].name, point)
        params["stance"][0, index] = compute_tip_pose(chain, robot.default_joint_pos, allocate_jacobian())[0]
    for name in (*SETTINGS, "body_box", "leg_action_scale"):
        params[name] = getattr(quadruped, name)
    params["is_hip_roll"] = [is_roll_joint(tree, link) for leg in quadruped.legs for link in leg if link.joint]
    params["weight"] = GRAVITY * sum(link.inertia.mass for link in robot.links[: 1 + arm_joint_count])
    params["height_scale"], params["arm_mass_scale"] = quadruped.scale.height, quadruped.scale.arm_mass

    arm, hand = quadruped.arm, robot.links[arm_joint_count].name
    params["arm"] = params["ik_arm"] = make_chain(robot, hand, arm.hand_point)
    params["ik_arm"]["speed"] *= ARM_SPEED_FRACTION
    if arm.has_closed_form:
        x, _, z = arm.links[ELBOW].pos
        params["ik_arm"]["lower"][0, ELBOW] = -math.atan2(z, x) + MIN_ELBOW_BEND
    if arm.links:
        params["hand_length"] = g.norm(compute_default_pose(tree, hand, arm.links[-2].name)[0]) + g.norm(arm.hand_point)
    if arm.gripper:
        params["grasp_offset"], params["opening_side"] = arm.gripper.grasp_offset, arm.gripper.opening_side
    travel = np.maximum(params["upper"] - params["default"], params["default"] - params["lower"])
    params["arm_position_scale"] = np.minimum(travel[:, :arm_joint_count], np.pi)
    params["mount"], params["shoulder"], params["arm_length"] = arm.mount, arm.shoulder, arm.length
    params["has_closed_form"] = arm.has_closed_form
    return params


@compiled
def get_goal_origin(params: Record, tilt: g.Quat, height: float) -> g.Vec:
    """Return the goal frame's origin relative to the base, in the heading frame.

    Args:
        params: The robot's parameters.
        tilt: The base's roll and pitch. The heading frame is the base's frame without them.
        height: The base's height above the ground, in metres.
    """
    mount = g.rotate(tilt, g.vec(params.mount))
    return (mount[0], mount[1], params.goal_height - height)


@compiled
def get_shoulder_offset(goal: g.Vec, params: Record) -> g.Vec:
    """Return a goal's offset from the shoulder, at the default stance."""
    return g.sub(g.add(get_goal_origin(params, g.IDENTITY, params.standing_height), goal), g.vec(params.shoulder))
