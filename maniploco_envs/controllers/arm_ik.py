"""The observation `arm_hint`: inverse kinematics that follows the goal, one step each control step.

Its constants are tuned for the default gains.
"""

import math

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..math.stack import define_stack_allocator
from ..robots.kinematics import MAX_JOINTS, step_inverse_kinematics
from ..robots.legged_params import DT, Layout

GRAVITY_OFFSET_RATE = 0.08  # per step; at a higher rate, an extended arm oscillates
# Weights, as metres of hand error for one radian.
ORIENTATION_WEIGHT = 0.06
DAMPING = 0.006
WAIST_WEIGHT = 0.005
CENTRING_WEIGHT = 0.002
UNWINDING_WEIGHT = 0.3
SMOOTHING_WEIGHTS = (0.06, 0.025)  # for the joints before the wrist, and for the last three
FOREARM_ROLL = 3
WRIST_ROLL = 5
MOMENTUM = 0.9
HAND_CLEARANCE = 0.095  # m outside the default stance
WRIST_CLEARANCE = 0.04  # m outside the default stance
CLEARANCE_RAMP = 0.08  # m over which the clearances take effect
MAX_LATERAL_SHIFT = 0.15  # m
WRIST_OFFSET = (0.03, 0.0, -0.01)  # m, added to the wrist's position in the clearance test
UNWIND_START_ANGLE = 3.0
UNWIND_STOP_ANGLE = 0.6

_allocate_posture = define_stack_allocator(MAX_JOINTS, 2)


def build_arm_ik_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("angles", "f8", (layout.arm_joint_count,)),
            ("last_step", "f8", (layout.arm_joint_count,)),
            ("gravity_offset", "f8", (layout.arm_joint_count,)),
            ("unwinding", "f8"),
        ]
    )


@compiled
def reset_arm_ik(state: Record, joint_pos: np.ndarray) -> None:
    g.copy_into(state.angles, joint_pos[: len(state.angles)])
    g.fill(state.last_step, 0.0)
    g.fill(state.gravity_offset, 0.0)
    state.unwinding = 0.0


@compiled
def compute_ik_action(
    out: Record, state: Record, target: np.ndarray, joint_pos: np.ndarray, pos_b: g.Vec, quat_b: g.Quat, params: Record
) -> None:
    """Fill `out.arm_hint` with joint rates toward the hand pose (`pos_b`, `quat_b`), given in the base's frame."""
    arm = params.ik_arm
    posture = _allocate_posture()
    _write_posture(posture, state, math.atan2(pos_b[1], pos_b[0] - params.shoulder[0]), params)
    g.copy_into(state.last_step, state.angles)
    step_inverse_kinematics(arm, state.angles, pos_b, quat_b, ORIENTATION_WEIGHT, DAMPING, DT, posture)
    for joint in range(len(state.angles)):
        state.last_step[joint] = state.angles[joint] - state.last_step[joint]
        tracking_error = target[joint] - joint_pos[joint]
        state.gravity_offset[joint] += GRAVITY_OFFSET_RATE * (tracking_error - state.gravity_offset[joint])
        out.arm_hint[joint] = (state.angles[joint] + state.gravity_offset[joint] - target[joint]) / (
            arm.speed[joint] * DT
        )


@compiled
def compute_thigh_clearance(goal: g.Vec, quat: g.Quat, params: Record) -> float:
    """Return the shift of the hand's target along y, in metres, that keeps it clear of the swinging legs."""
    (front, left, top), side = g.vec(params.body_box[1]), math.copysign(1.0, goal[1])
    wrist = g.sub(goal, g.rotate(quat, (params.hand_length, 0.0, 0.0)))
    shift = 0.0
    for (x, y, z), clearance in ((goal, HAND_CLEARANCE), (g.add(wrist, WRIST_OFFSET), WRIST_CLEARANCE)):
        activation = g.clamp((front - x) / CLEARANCE_RAMP, 0.0, 1.0) * g.clamp((top - z) / CLEARANCE_RAMP, 0.0, 1.0)
        shift = max(shift, activation * (abs(params.stance[0, 1]) + clearance - side * y))
    return side * min(shift, MAX_LATERAL_SHIFT) * g.clamp((abs(goal[1]) - left) / CLEARANCE_RAMP + 1, 0.0, 1.0)


@compiled
def _write_posture(posture: np.ndarray, state: Record, azimuth: float, params: Record) -> None:
    """Write each joint's preferred angle and weight, which keep its velocity, face the goal and unwind the wrist."""
    if params.has_closed_form:  # circling this wrist's singularity winds its two roll joints toward their limits
        max_roll = max(abs(state.angles[FOREARM_ROLL]), abs(state.angles[WRIST_ROLL]))
        state.unwinding = max_roll > (UNWIND_STOP_ANGLE if state.unwinding else UNWIND_START_ANGLE)
    for joint in range(len(state.angles)):
        rest_angle, rest_weight = 0.0, 0.0
        if not params.has_closed_form:
            rest_angle, rest_weight = params.default[joint], CENTRING_WEIGHT
        elif joint == 0:
            rest_angle, rest_weight = azimuth, WAIST_WEIGHT * (azimuth - state.angles[0]) ** 2
        elif joint in (FOREARM_ROLL, WRIST_ROLL):
            rest_weight = UNWINDING_WEIGHT if state.unwinding else CENTRING_WEIGHT
        extrapolated, weight = (
            state.angles[joint] + MOMENTUM * state.last_step[joint],
            math.hypot(rest_weight, SMOOTHING_WEIGHTS[1 if joint >= max(3, len(state.angles) - 3) else 0]),
        )
        g.copy_into(posture[joint], (extrapolated + (rest_weight / weight) ** 2 * (rest_angle - extrapolated), weight))
