"""Tracks an object's position in a moving robot's frame: a Kalman filter over detections and odometry."""

import math

import numpy as np

from ..math import geometry as g
from ..math import poses

ODOMETRY_ERROR_FRACTION = 0.06  # odometry's error, as a fraction of the motion that it causes
PROCESS_NOISE = 0.008  # m/√s: the object may be displaced
LATERAL_NOISE_FRACTION = 0.2  # a detection's error across the line of sight, as a fraction of that along it
MIN_NOISE = 0.001  # m, added to the lateral error
OUTLIER_THRESHOLD = 5.0  # standard deviations
MAX_CONSECUTIVE_OUTLIERS = 3  # at this count the estimate is considered wrong, and is reinitialized


class PositionKalmanFilter:
    """`pos` starts at `initial_pos`, which the first detection replaces."""

    def __init__(self, initial_pos: g.Vec) -> None:
        self.pos, self.is_initialized = initial_pos, False
        self._covariance, self._outlier_count = np.zeros((3, 3)), 0

    @property
    def spread(self) -> float:
        """The standard deviation of `pos`, in metres."""
        return math.sqrt(self._covariance.trace())

    def predict_state(self, motion: poses.Pose, seconds: float) -> None:
        """Predict over `seconds`. `motion` maps the previous position in the base's frame to the current one."""
        previous_pos, rotation = self.pos, poses.rotation_matrix(motion[1])
        self.pos = poses.apply(motion, previous_pos)
        variance = (ODOMETRY_ERROR_FRACTION * math.dist(previous_pos, self.pos)) ** 2 + PROCESS_NOISE**2 * seconds
        self._covariance = rotation @ self._covariance @ rotation.T + variance * np.eye(3)

    def observe(self, pos: g.Vec, camera_pos: g.Vec, uncertainty: float) -> None:
        """Fuse a detection at `pos` by a camera at `camera_pos`.

        `uncertainty` is the standard deviation of the range, as a fraction of it. One camera measures bearing far more
        precisely than range.
        """
        range_error = uncertainty * np.subtract(pos, camera_pos)
        noise = np.outer(range_error, range_error) + (
            LATERAL_NOISE_FRACTION * np.linalg.norm(range_error) + MIN_NOISE
        ) ** 2 * np.eye(3)
        innovation, precision = np.subtract(pos, self.pos), np.linalg.inv(self._covariance + noise)
        self._outlier_count = (
            self._outlier_count + 1 if innovation @ precision @ innovation > OUTLIER_THRESHOLD**2 else 0
        )
        if not self.is_initialized or self._outlier_count >= MAX_CONSECUTIVE_OUTLIERS:
            self.pos, self._covariance, self.is_initialized, self._outlier_count = pos, noise, True, 0
        elif not self._outlier_count:
            gain = self._covariance @ precision
            self.pos = g.add(self.pos, g.vec(gain @ innovation))
            self._covariance = self._covariance - gain @ self._covariance
