"""Converts a sensor_msgs/Imu to the base's axes, following REP 145. It does not import ROS."""

from collections.abc import Collection, Sequence
from typing import Any

from .. import validation
from ..math import geometry as g

NED_TO_ENU: g.Quat = (0.0, 0.5**0.5, 0.5**0.5, 0.0)


class ImuConverter:
    def __init__(self, frames: Collection[str] | None = None, mount_rpy: Sequence[float] = g.ZERO) -> None:
        """`frames` are the accepted frame ids, or None for any. `mount_rpy` is the sensor's rotation in the base."""
        if len(mount_rpy) != 3:
            raise ValueError(f"imu_rpy must be [roll, pitch, yaw] in radians, not {list(mount_rpy)}")
        self._frames = frames
        self._mount = g.from_rpy(*(validation.check_number("imu_rpy", angle, -6.3, 6.3) for angle in mount_rpy))
        self._rotate_to_base(g.IDENTITY, g.ZERO)  # JIT compilation must not delay the first message

    def convert(self, message: Any) -> tuple[g.Quat, g.Vec]:
        """Return the base's orientation in a z-up world, and its angular velocity in its own axes."""
        frame = message.header.frame_id
        if self._frames is not None and frame not in self._frames:
            raise ValueError(
                f"the IMU's frame_id is {frame!r}, not one of {sorted(self._frames)}; "
                "set imu_frame to it, and imu_rpy to its rotation in the base's frame"
            )
        for field in ("orientation", "angular_velocity"):
            if getattr(message, f"{field}_covariance")[0] == -1:
                raise ValueError(f"the IMU does not report its {field}: {field}_covariance[0] is -1")
        q, w = message.orientation, message.angular_velocity
        orientation = (q.w, q.x, q.y, q.z)
        if frame.endswith("_ned"):
            orientation = g.multiply(NED_TO_ENU, orientation)
        return self._rotate_to_base(orientation, (w.x, w.y, w.z))

    def _rotate_to_base(self, orientation: g.Quat, angular_velocity: g.Vec) -> tuple[g.Quat, g.Vec]:
        return g.multiply(orientation, g.inverse(self._mount)), g.rotate(self._mount, angular_velocity)
