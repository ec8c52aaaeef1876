"""The observation `legs_hint`: the joint targets that track the planned foot positions under the load."""

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.kinematics import compute_joint_gradient, compute_tip_pose
from ..robots.legged import FOOT_COUNT
from .gait_clock import compute_foot_lift
from .trot import LEAD

LIFT_GAIN = 0.85
LOAD_GAIN = 0.81
BALANCE_GAIN = 0.8
UNLOADING_GAIN = 2.5  # a foot is fully unloaded at 1 / UNLOADING_GAIN of its full lift
SWING_TILT_GAIN = 0.6  # the fraction of the trunk's excess tilt that a swing foot compensates
DAMPING_SECONDS = (0.026, 0.045)  # gains from the roll and pitch rates to the stance feet's heights
BRAKE_SECONDS = 0.12  # gain from the base's velocity to the feet's positions, while standing


@compiled
def compute_trot_action(
    out: Record,
    angles: np.ndarray,
    trot: Record,
    clock: Record,
    load: Record,
    angular_velocity: np.ndarray,
    params: Record,
    jacobian: np.ndarray,
) -> None:
    """Fill `out.legs_hint`. `angles` holds the last inverse kinematics solution, which warm-starts the next."""
    walking, total_support = clock.walking, 0.0
    for leg in range(FOOT_COUNT):
        total_support += _compute_support(clock, leg)
    for leg in range(FOOT_COUNT):
        (x, y, z), support = g.vec(params.stance[leg]), _compute_support(clock, leg)
        damping = (0.6 + 0.4 * walking) * (
            x * DAMPING_SECONDS[1] * angular_velocity[1] - y * DAMPING_SECONDS[0] * angular_velocity[0]
        )
        z += trot.crouch + LIFT_GAIN * params.swing_height * compute_foot_lift(clock, leg, LEAD) - support * damping
        tilt_gain = SWING_TILT_GAIN * walking * (1 - support)
        frame = g.from_rpy(
            trot.lean[0] + tilt_gain * trot.excess_tilt[0], trot.lean[1] + tilt_gain * trot.excess_tilt[1], 0.0
        )
        brake = (1 - walking) * BRAKE_SECONDS
        target_pos = g.quat_rotate_inverse(
            frame,
            (x + trot.feet[leg, 0] + brake * trot.velocity[0], y + trot.feet[leg, 1] + brake * trot.velocity[1], z),
        )
        load_fraction = (
            support
            / total_support
            * (1 + BALANCE_GAIN * (1 - walking) * (trot.imbalance[0] / x + trot.imbalance[1] / y))
        )
        foot_force = g.quat_rotate_inverse(frame, (0.0, 0.0, -LOAD_GAIN * load_fraction * load.weight))

        first_joint = params.arm.size + 3 * leg
        for _ in range(2):
            position_error = g.sub(target_pos, compute_tip_pose(params.legs[leg], angles, jacobian)[0])
            for joint in range(first_joint, first_joint + 3):
                step = g.clamp(g.dot(compute_joint_gradient(jacobian, joint - first_joint), position_error), -0.3, 0.3)
                angles[joint] = g.clamp(angles[joint] + step, params.lower[joint], params.upper[joint])
        for joint in range(first_joint, first_joint + 3):
            target = angles[joint] + g.dot(g.vec(jacobian[joint - first_joint]), foot_force) / params.kp[joint]
            out.legs_hint[joint - params.arm.size] = (target - params.default[joint]) / params.leg_action_scale[
                joint - params.arm.size
            ]


@compiled
def _compute_support(clock: Record, leg: int) -> float:
    return 1 - min(clock.walking, UNLOADING_GAIN * compute_foot_lift(clock, leg, LEAD))
