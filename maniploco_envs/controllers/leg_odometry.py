"""Estimates the base's velocity and height from the kinematics of the legs that touch the ground."""

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.kinematics import compute_tip_pose, compute_tip_velocity
from ..robots.legged import FOOT_COUNT


@compiled
def compute_foot_motion(
    params: Record, leg: int, joints: Record, orientation: g.Quat, angular_velocity_b: g.Vec, jacobian: np.ndarray
) -> tuple[g.Vec, g.Vec]:
    """Return a foot's position and velocity relative to the base, in the frame where the base has `orientation`."""
    pos = compute_tip_pose(params.legs[leg], joints.joint_pos, jacobian)[0]
    velocity = g.add(
        compute_tip_velocity(params.legs[leg], joints.joint_vel, jacobian), g.cross(angular_velocity_b, pos)
    )
    return g.rotate(orientation, pos), g.rotate(orientation, velocity)


@compiled
def update_leg_odometry(estimate: Record, sensors: Record, params: Record, tilt: g.Quat, jacobian: np.ndarray) -> None:
    """Set `estimate.odometry` and `estimate.height`. With no foot on the ground, they keep their values."""
    contact_count, depth, velocity = 0, 0.0, g.ZERO
    for leg in range(FOOT_COUNT):
        if sensors.foot_contact[leg]:
            angular_velocity = g.vec(sensors.angular_velocity)
            pos, foot_velocity = compute_foot_motion(params, leg, sensors, tilt, angular_velocity, jacobian)
            for index in range(params.legs[leg].size):
                joint_velocity = sensors.joint_vel[params.legs[leg].joint[index]]
                angular_velocity = g.add(angular_velocity, g.scale(g.vec(jacobian[index, 3:]), joint_velocity))
            rolling_velocity = g.cross(g.rotate(tilt, angular_velocity), (0.0, 0.0, params.foot_radius))
            contact_count += 1
            depth -= pos[2]
            velocity = g.add(velocity, g.sub(rolling_velocity, foot_velocity))
    if contact_count:
        estimate.height = depth / contact_count + params.foot_radius
        g.copy_into(estimate.odometry, g.scale(velocity, 1 / contact_count))
