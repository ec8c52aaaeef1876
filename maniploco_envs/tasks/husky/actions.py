"""Converts the Husky's action into joint speeds. It reads no simulator, so the same code runs on a real robot."""

import numpy as np

from ...core.fields import ActionGroup
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.kinematics import allocate_angles, allocate_jacobian, compute_tip_pose, step_inverse_kinematics
from .params import ARM_JOINT_COUNT, DT, FINGER_COUNT, WHEEL_COUNT

MAX_TARGET_ERROR = 0.015  # m: a blocked hand's target is never further ahead
IK_ITERATIONS = 3
IK_DAMPING = 0.03
ORIENTATION_WEIGHT = 0.5  # m per rad

ACTION_GROUPS = (
    ActionGroup("arm", 3, "hand displacement in the gripper frame; length 1 is the top speed for one step"),
    ActionGroup("base", 2, "displacement along the base's x and about its z; 1 is the top speed for one step"),
    ActionGroup("gripper", 1, "1 closes, 0 opens", is_binary=True),
)


@compiled
def reset_onboard_state(onboard: Record, sensors: Record, params: Record) -> None:
    g.copy_into(onboard.hand_target, compute_tip_pose(params.arm, sensors.joint_pos, allocate_jacobian())[0])
    onboard.speed = onboard.yaw_rate = onboard.turn_trim = onboard.closing = 0.0


@compiled
def _clip_length(v: g.Vec, length: float) -> g.Vec:
    return g.scale(v, length / max(g.norm(v), length))


@compiled
def apply_action(speeds: np.ndarray, onboard: Record, sensors: Record, action: np.ndarray, params: Record) -> None:
    """Fill `speeds`, one for each joint, to hold for the next control step."""
    hand, hand_quat, max_displacement = (
        compute_tip_pose(params.arm, sensors.joint_pos, allocate_jacobian())[0],
        g.quat(params.hand_down),
        params.hand_speed * DT,
    )
    target = g.add(hand, _clip_length(g.sub(g.vec(onboard.hand_target), hand), MAX_TARGET_ERROR))
    target = g.add(target, g.rotate(hand_quat, g.scale(_clip_length(g.vec(action), 1.0), max_displacement)))
    for axis in range(3):
        onboard.hand_target[axis] = g.clamp(target[axis], params.workspace[0, axis], params.workspace[1, axis])
    target = g.add(hand, _clip_length(g.sub(g.vec(onboard.hand_target), hand), max_displacement))
    angles = allocate_angles()
    g.copy_into(angles, sensors.joint_pos[:ARM_JOINT_COUNT])
    for _ in range(IK_ITERATIONS):
        step_inverse_kinematics(
            params.arm, angles, target, hand_quat, ORIENTATION_WEIGHT, IK_DAMPING, DT / IK_ITERATIONS
        )
    for joint in range(ARM_JOINT_COUNT):
        speeds[joint] = (angles[joint] - sensors.joint_pos[joint]) / DT

    onboard.closing = action[5] > 0
    set_finger_speeds(
        speeds, 0.0 if onboard.closing else 2 * params.default[ARM_JOINT_COUNT], sensors.joint_pos, params
    )

    max_speed_change, max_yaw_rate_change = params.base_acceleration * DT, params.turn_acceleration * DT
    # Tyre slip reduces the yaw rate, so integrate the gyroscope's error.
    onboard.turn_trim = g.clamp(onboard.turn_trim + 0.3 * (onboard.yaw_rate - sensors.base_speed[1]), -0.2, 0.2)
    onboard.speed += g.clamp(action[3] * params.base_speed - onboard.speed, -max_speed_change, max_speed_change)
    onboard.yaw_rate += g.clamp(
        action[4] * params.turn_speed - onboard.yaw_rate, -max_yaw_rate_change, max_yaw_rate_change
    )
    set_wheel_speeds(speeds, onboard.speed, onboard.yaw_rate + onboard.turn_trim, params)


@compiled
def set_finger_speeds(speeds: np.ndarray, gap: float, joint_pos: np.ndarray, params: Record) -> None:
    remaining = gap / 2 - (joint_pos[ARM_JOINT_COUNT] + joint_pos[ARM_JOINT_COUNT + 1]) / 2
    speeds[ARM_JOINT_COUNT] = speeds[ARM_JOINT_COUNT + 1] = g.clamp(
        remaining / DT, -params.finger_speed, params.finger_speed
    )


@compiled
def set_wheel_speeds(speeds: np.ndarray, speed: float, yaw_rate: float, params: Record) -> None:
    for wheel in range(WHEEL_COUNT):
        speeds[ARM_JOINT_COUNT + FINGER_COUNT + wheel] = (
            speed - yaw_rate * params.wheel_y[wheel]
        ) / params.wheel_radius
