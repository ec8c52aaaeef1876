"""Estimates the weight that the legs carry, and where it acts, from their PD controllers' commanded torques."""

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.kinematics import compute_joint_gradient, compute_tip_pose
from ..robots.legged import FOOT_COUNT

FILTER_RATE = 0.02  # per step; slow enough to average out the gait
LANDING_STEPS = 3
PRIOR_STEPS = 8
HAND_WEIGHT = 7.4  # N: the arm's moment changes about as if this hung from the hand, and needs no averaging
MAX_OFFSET = 0.13

LOAD = np.dtype([("steps", "f8"), ("weight", "f8"), ("moment", "f8", 2), ("centre", "f8", 2)])


@compiled
def reset_load_estimate(load: Record, params: Record) -> None:
    load.steps, load.weight = 0.0, params.weight
    g.fill(load.moment, 0.0)


@compiled
def estimate_load(
    load: Record, sensors: Record, target: np.ndarray, tilt: g.Quat, hand_h: g.Vec, params: Record, jacobian: np.ndarray
) -> None:
    """Update `weight` (N) and `centre` (x and y in the heading frame)."""
    weight, torque = 0.0, g.ZERO
    for leg in range(FOOT_COUNT):
        foot, force = compute_tip_pose(params.legs[leg], sensors.joint_pos, jacobian)[0], g.ZERO
        for leg_joint in range(3):
            joint = params.arm.size + 3 * leg + leg_joint
            commanded_torque = (
                params.kp[joint] * (target[joint] - sensors.joint_pos[joint])
                - params.kd[joint] * sensors.joint_vel[joint]
            )
            applied_torque = g.clamp(commanded_torque, -params.effort[joint], params.effort[joint])
            force = g.sub(force, g.scale(compute_joint_gradient(jacobian, leg_joint), applied_torque))
        weight += g.rotate(tilt, force)[2]
        torque = g.add(torque, g.rotate(tilt, g.cross(foot, force)))
    load.steps += 1
    rate = max(FILTER_RATE, 1 / (load.steps + PRIOR_STEPS)) if load.steps > LANDING_STEPS else 0.0
    load.weight = g.clamp(load.weight + rate * (weight - load.weight), 0.5 * params.weight, 2.5 * params.weight)
    max_offset = MAX_OFFSET * params.height_scale
    for axis, moment in enumerate((-torque[1], torque[0])):
        arm_moment = HAND_WEIGHT * params.arm_mass_scale * hand_h[axis]
        load.moment[axis] += rate * (moment - arm_moment - load.moment[axis])
        load.centre[axis] = g.clamp((load.moment[axis] + arm_moment) / load.weight, -max_offset, max_offset)
