"""The optional model-based controller: inverse kinematics for the arm, and a load-balancing trot for the legs.

`onboard` is the robot's on-board state. The controller writes only its field `controller`.
"""

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.kinematics import compute_tip_pose
from ..robots.legged_params import Layout, get_goal_origin
from .arm_ik import build_arm_ik_dtype, compute_ik_action, compute_thigh_clearance, reset_arm_ik
from .leg_control import compute_trot_action
from .load_estimator import LOAD, estimate_load, reset_load_estimate
from .trot import TROT, advance_trot, reset_trot, update_balance

STANDING_TRUST = 8.0


def build_controller_dtype(layout: Layout) -> np.dtype:
    hints = [("arm_hint", "f4", (layout.arm_joint_count,)), ("legs_hint", "f4", (layout.leg_joint_count,))]
    return np.dtype(
        [
            ("arm_ik", build_arm_ik_dtype(layout)),
            ("trot", TROT),
            ("load", LOAD),
            ("leg_angles", "f8", (layout.joint_count,)),
            ("output", np.dtype([*hints, ("legs_trust", "f8")], align=True)),
        ]
    )


@compiled
def reset_controller(state: Record, sensors: Record, params: Record) -> None:
    reset_arm_ik(state.arm_ik, sensors.joint_pos)
    reset_trot(state.trot)
    reset_load_estimate(state.load, params)
    g.copy_into(state.leg_angles, params.default)


@compiled
def update_estimates(
    onboard: Record, sensors: Record, command: Record, tilt: g.Quat, params: Record, jacobian: np.ndarray
) -> bool:
    """Update the load and balance estimates. Return whether the robot must step to keep its balance."""
    state = onboard.controller
    hand_pos_h = g.rotate(tilt, compute_tip_pose(params.arm, sensors.joint_pos, jacobian)[0])
    estimate_load(state.load, sensors, onboard.target, tilt, hand_pos_h, params, jacobian)
    return update_balance(state.trot, command, sensors, onboard.odometry, state.load, params)


@compiled
def compute_arm_action(
    onboard: Record, sensors: Record, translation: g.Vec, rotation: g.Vec, tilt: g.Quat, params: Record
) -> None:
    """Fill `output.arm_hint` with rates. They aim one step ahead, by the goal's last `translation` and `rotation`."""
    state, goal, goal_quat = onboard.controller, g.vec(onboard.goal_pos), g.quat(onboard.goal_quat)
    goal_h = g.add(get_goal_origin(params, tilt, onboard.height), goal)
    clearance = (0.0, compute_thigh_clearance(goal, goal_quat, params), 0.0)
    pos_b = g.quat_rotate_inverse(tilt, g.add(g.add(goal_h, clearance), translation))
    quat_b = g.multiply(g.inverse(tilt), g.multiply(g.from_rotvec(rotation), goal_quat))
    compute_ik_action(state.output, state.arm_ik, onboard.target, sensors.joint_pos, pos_b, quat_b, params)


@compiled
def compute_leg_action(onboard: Record, sensors: Record, command: Record, params: Record, jacobian: np.ndarray) -> None:
    """Fill `output.legs_hint` and `output.legs_trust`, after the gait clock's update."""
    state, clock = onboard.controller, onboard.gait_clock
    advance_trot(state.trot, clock, command, sensors, state.load, params)
    compute_trot_action(
        state.output, state.leg_angles, state.trot, clock, state.load, sensors.angular_velocity, params, jacobian
    )
    state.output.legs_trust = clock.walking + (1 - clock.walking) * STANDING_TRUST
