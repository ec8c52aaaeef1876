"""The robot's sensors: their record, and how the simulator fills it."""

from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, compiled
from ...robots.legged import FOOT_COUNT
from ...robots.legged_params import Layout
from .contact_faults import apply_contact_faults

CONTACT_FORCE_THRESHOLD = 1.0  # N
TILT_NOISE = 0.03  # rad
GYROSCOPE_NOISE = 0.2  # rad/s
JOINT_POS_NOISE = 0.01  # rad
JOINT_VEL_NOISE = 1.0  # rad/s


def build_sensor_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("tilt", "f8", 2),
            ("angular_velocity", "f8", 3),
            ("joint_pos", "f8", (layout.joint_count,)),
            ("joint_vel", "f8", (layout.joint_count,)),
            ("foot_contact", "f8", FOOT_COUNT),
        ]
    )


@compiled
def read_sensors(sensors: Record, signals: Record, contact_faults: Record, noise_scale: float, rng_state: Any) -> None:
    """Fill `sensors` from the true state in `signals`. Call it once per control step."""
    g.copy_into(sensors.tilt, g.to_rpy(g.quat(signals.base_quat))[:2])
    g.copy_into(sensors.angular_velocity, signals.base_ang_vel_b)
    g.copy_into(sensors.joint_pos, signals.joint_pos)
    g.copy_into(sensors.joint_vel, signals.joint_vel)
    g.copy_into(sensors.foot_contact, signals.foot_contact)
    apply_contact_faults(sensors.foot_contact, contact_faults, rng_state)
    if noise_scale:
        _add_noise(sensors.tilt, noise_scale * TILT_NOISE, rng_state)
        _add_noise(sensors.angular_velocity, noise_scale * GYROSCOPE_NOISE, rng_state)
        _add_noise(sensors.joint_pos, noise_scale * JOINT_POS_NOISE, rng_state)
        _add_noise(sensors.joint_vel, noise_scale * JOINT_VEL_NOISE, rng_state)


@compiled
def _add_noise(values: np.ndarray, half_width: float, rng_state: Any) -> None:
    for index in range(len(values)):
        values[index] += random.sample_symmetric(rng_state, half_width)
