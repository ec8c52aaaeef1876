"""Converts an agent's action into joint position targets.

The `arm_action` and `controller` keywords change only how an action is decoded. A decoded action always holds the
arm's rates and the legs' offsets, each within [-1, 1].
"""

import numpy as np

from ...core.fields import ActionGroup
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.legged_params import DT, Layout


def build_action_groups(layout: Layout) -> tuple[ActionGroup, ...]:
    """Return the group `arm`, if the robot has one, and the group `legs`."""
    arm_meaning = "change of each joint's position target; ±1 is 85% of the joint's speed limit"
    legs_meaning = "each joint's position target, as an offset from the default stance"
    legs = ActionGroup("legs", layout.leg_joint_count, legs_meaning, mirror="legs")
    arm = ActionGroup("arm", layout.arm_joint_count, arm_meaning, mirror="arm")
    return (arm, legs) if arm.width else (legs,)


@compiled
def encode_arm_rate(rate: float, target: np.ndarray, joint: int, params: Record) -> float:
    """Return the arm action that moves `target[joint]` at `rate`, under the robot's `arm_action`."""
    if not params.is_arm_action_position:
        return rate
    next_target = target[joint] + g.clamp(rate, -1.0, 1.0) * params.ik_arm.speed[joint] * DT
    return (next_target - params.default[joint]) / params.arm_position_scale[joint]


@compiled
def decode_action(value: float, onboard: Record, joint: int, params: Record) -> float:
    """Return the decoded value of one joint's action."""
    if params.is_residual:
        value += onboard.controller_action[joint]
    value = g.clamp(value, -1.0, 1.0)
    if joint < params.arm.size and params.is_arm_action_position:
        error = params.default[joint] + value * params.arm_position_scale[joint] - onboard.target[joint]
        value = g.clamp(error / (params.ik_arm.speed[joint] * DT), -1.0, 1.0)
    return value


@compiled
def update_targets(onboard: Record, params: Record) -> None:
    """Apply the decoded `onboard.action` to `onboard.target`. The arm's targets never exceed the servos' speed."""
    for joint in range(len(params.default)):
        if joint < params.arm.size:
            target = onboard.target[joint] + onboard.action[joint] * params.ik_arm.speed[joint] * DT
        else:
            target = params.default[joint] + onboard.action[joint] * params.leg_action_scale[joint - params.arm.size]
        onboard.target[joint] = g.clamp(target, params.lower[joint], params.upper[joint])


@compiled
def apply_action(onboard: Record, action: np.ndarray, params: Record) -> None:
    """Decode `action`, the arm's values and then the legs', into `onboard.action` and `onboard.target`."""
    for joint in range(len(params.default)):
        onboard.action[joint] = decode_action(action[joint], onboard, joint, params)
    update_targets(onboard, params)
