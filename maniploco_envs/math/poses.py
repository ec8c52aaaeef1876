"""Rigid transforms as (position, quaternion), for code outside the step loop."""

import math
from typing import Any

import numpy as np

from . import geometry as g

Pose = tuple[g.Vec, g.Quat]
ORIGIN: Pose = (g.ZERO, g.IDENTITY)


def from_array(row: Any) -> Pose:
    """Return the pose in `row`, which is (x, y, z, qw, qx, qy, qz). The quaternion is normalized."""
    values = np.array(row, float)
    return g.vec(values), g.quat(values[3:] / np.linalg.norm(values[3:]))


def apply(pose: Pose, point: g.Vec) -> g.Vec:
    return g.add(pose[0], g.rotate(pose[1], point))


def compose(outer: Pose, inner: Pose) -> Pose:
    """Return the pose `inner`, which is relative to `outer`, in the parent frame of `outer`."""
    return apply(outer, inner[0]), g.multiply(outer[1], inner[1])


def invert(pose: Pose) -> Pose:
    return g.quat_rotate_inverse(pose[1], g.scale(pose[0], -1.0)), g.inverse(pose[1])


def compute_rpy(quat: g.Quat) -> g.Vec:
    """Return roll, pitch and yaw. Unlike `geometry.to_rpy`, it is exact at a pitch of ±90°, which files often have."""
    w, x, y, z = quat
    half_sum, half_difference = math.atan2(z + x, w - y), math.atan2(z - x, w + y)
    pitch = 2 * math.atan2(math.hypot(w + y, z - x), math.hypot(w - y, z + x)) - math.pi / 2
    return half_sum - half_difference, pitch, half_sum + half_difference


def quat_from_axes(x_axis: np.ndarray, y_axis: np.ndarray) -> g.Quat:
    """Return the orientation of the frame with these orthonormal axes."""
    from scipy.spatial.transform import Rotation  # slow to import

    matrix = np.stack([x_axis, y_axis, np.cross(x_axis, y_axis)], axis=1)
    return g.quat(Rotation.from_matrix(matrix).as_quat(canonical=True, scalar_first=True))


def rotation_matrix(quat: g.Quat) -> np.ndarray:
    return np.array([g.rotate(quat, axis) for axis in ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))]).T


def to_matrix(pose: Pose) -> np.ndarray:
    """Return the (4, 4) homogeneous transform of `pose`."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation_matrix(pose[1]), pose[0]
    return matrix
