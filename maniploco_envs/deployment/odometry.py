"""The Husky's pose over time, from wheel odometry and, if it has one, a gyroscope."""

from collections import deque

import numpy as np

from ..math import geometry as g
from ..math import poses

ODOMETRY_RATE = 20  # Hz: the update rate of Clearpath's controller manager on the A200
HISTORY_LENGTH = 1000
MAX_EXTRAPOLATION_SECONDS = 0.2


def integrate_twist(pose: poses.Pose, speed: float, yaw_rate: float, seconds: float) -> poses.Pose:
    """Return `pose` after `seconds` at a constant forward speed and yaw rate."""
    angle = yaw_rate * seconds
    return poses.compose(pose, (g.rotate(g.from_yaw(angle / 2), (speed * seconds, 0.0, 0.0)), g.from_yaw(angle)))


class OdometryHistory:
    """Wheel odometry cannot measure skid, so a gyroscope's yaw rate replaces the wheels' from its first sample on."""

    def __init__(self) -> None:
        self.speed = self.yaw_rate = 0.0
        self.has_gyroscope = False
        self._samples: deque[tuple[float, poses.Pose]] = deque(maxlen=HISTORY_LENGTH)
        self._wheel_pose, self._arrival_time = poses.ORIGIN, 0.0
        self._yaw_rates: list[float] = []

    def __len__(self) -> int:
        return len(self._samples)

    def add_yaw_rate(self, yaw_rate: float) -> None:
        self.yaw_rate, self.has_gyroscope = yaw_rate, True
        self._yaw_rates = [*self._yaw_rates[-HISTORY_LENGTH:], yaw_rate]

    def add_odometry(self, pose: poses.Pose, speed: float, yaw_rate: float, stamp: float, now: float) -> None:
        """`stamp` is the time of measurement on the robot's clock; `now` is the time of arrival on the controller's."""
        stamp = stamp or now
        fused = pose
        if self._samples:
            last_stamp, last_pose = self._samples[-1]
            translation, rotation = poses.compose(poses.invert(self._wheel_pose), pose)
            if stamp < last_stamp:  # the robot's clock was stepped; the pose stays continuous
                self._samples.clear()
            elif self.has_gyroscope and stamp - last_stamp <= MAX_EXTRAPOLATION_SECONDS:
                angle = float(np.mean(self._yaw_rates or self.yaw_rate)) * (stamp - last_stamp)
                error = angle - g.to_rpy(rotation)[2]
                translation = g.rotate(g.from_yaw(error / 2), translation)
                rotation = g.multiply(g.from_yaw(error), rotation)
            fused = poses.compose(last_pose, (translation, rotation))
        self._samples.append((stamp, poses.from_array(sum(fused, ()))))
        self._wheel_pose, self._arrival_time, self._yaw_rates = pose, now, []
        self.speed, self.yaw_rate = speed, self.yaw_rate if self.has_gyroscope else yaw_rate

    def convert_to_stamp(self, now: float) -> float:
        """Return the robot's time that corresponds to the controller's time `now`."""
        return self._samples[-1][0] + now - self._arrival_time

    def get_pose(self, stamp: float) -> poses.Pose:
        """Interpolate between samples, or extrapolate from the newest: at 1 m/s they are 5 cm apart."""
        end_stamp, end = self._samples[-1]
        if stamp >= end_stamp:
            return integrate_twist(end, self.speed, self.yaw_rate, min(stamp - end_stamp, MAX_EXTRAPOLATION_SECONDS))
        for start_stamp, start in reversed(self._samples):
            if start_stamp <= stamp:
                fraction = (stamp - start_stamp) / (end_stamp - start_stamp)
                return g.add(start[0], g.scale(g.sub(end[0], start[0]), fraction)), g.slerp(start[1], end[1], fraction)
            end_stamp, end = start_stamp, start
        return end
