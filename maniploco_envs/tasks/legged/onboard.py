"""The state that the robot keeps between control steps: joint targets, odometry, the gait clock and the controller.

It reads only sensors and commands, so the same code runs on a real robot.
"""

import numpy as np

from ...controllers import whole_body
from ...controllers.gait_clock import GAIT_CLOCK, reset_gait_clock, update_gait_clock
from ...controllers.leg_odometry import update_leg_odometry
from ...math import geometry as g
from ...math.compiled import Feature, Record, compiled
from ...robots.kinematics import allocate_jacobian
from ...robots.legged_params import CONTROL_RATE, Layout
from .actions import encode_arm_rate
from .commands import is_standing

ARM_HINT_BOUND = 2


def build_onboard_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("target", "f8", (layout.joint_count,)),
            ("action", "f8", (layout.joint_count,)),  # decoded
            ("odometry", "f8", 3),
            ("height", "f8"),
            ("goal_pos", "f8", 3),
            ("goal_quat", "f8", 4),
            ("goal_velocity", "f8", 6),
            ("gait_clock", GAIT_CLOCK),
            ("controller", whole_body.build_controller_dtype(layout)),
            ("controller_action", "f8", (layout.joint_count,)),  # as it is observed
        ]
    )


@compiled
def reset_onboard_state(
    onboard: Record, sensors: Record, command: Record, params: Record, with_controller: Feature = True
) -> None:
    g.copy_into(onboard.target, sensors.joint_pos)
    g.copy_into(onboard.goal_pos, command.goal_pos)
    g.copy_into(onboard.goal_quat, command.goal_quat)
    g.fill(onboard.action, 0.0)
    g.fill(onboard.odometry, 0.0)
    onboard.height = params.standing_height
    reset_gait_clock(onboard.gait_clock)
    if with_controller is not None and params.has_controller:
        whole_body.reset_controller(onboard.controller, sensors, params)


@compiled
def update_onboard_state(
    onboard: Record, sensors: Record, command: Record, params: Record, with_controller: Feature = True
) -> None:
    """Advance the estimators, the gait clock and the controller by one control step."""
    tilt, jacobian = g.from_rpy(sensors.tilt[0], sensors.tilt[1], 0.0), allocate_jacobian()
    update_leg_odometry(onboard, sensors, params, tilt, jacobian)
    translation = g.sub(g.vec(command.goal_pos), g.vec(onboard.goal_pos))
    rotation = g.compute_rotation_error(g.quat(onboard.goal_quat), g.quat(command.goal_quat))
    g.copy_into(onboard.goal_velocity, g.scale(translation, CONTROL_RATE) + g.scale(rotation, CONTROL_RATE))
    g.copy_into(onboard.goal_pos, command.goal_pos)
    g.copy_into(onboard.goal_quat, command.goal_quat)

    should_step = not is_standing(command)
    if with_controller is not None and params.has_controller:
        should_step |= whole_body.update_estimates(onboard, sensors, command, tilt, params, jacobian)
    update_gait_clock(onboard.gait_clock, should_step, params.gait_frequency)
    if with_controller is not None and params.has_controller:
        if params.arm.size:
            whole_body.compute_arm_action(onboard, sensors, translation, rotation, tilt, params)
        whole_body.compute_leg_action(onboard, sensors, command, params, jacobian)
        output, action = onboard.controller.output, onboard.controller_action
        for joint in range(params.arm.size):
            output.arm_hint[joint] = encode_arm_rate(output.arm_hint[joint], onboard.target, joint, params)
            action[joint] = g.clamp(output.arm_hint[joint], -ARM_HINT_BOUND, ARM_HINT_BOUND)
        for joint in range(len(output.legs_hint)):
            action[params.arm.size + joint] = g.clamp(output.legs_hint[joint], -1.0, 1.0)
