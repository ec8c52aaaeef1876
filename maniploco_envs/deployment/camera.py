"""Interprets a camera's images, calibration and pose as sensor_msgs specifies. It does not import ROS."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import validation
from ..math import poses
from ..perception.opencv import cv2

ENCODINGS = {"rgb8": (3, [0, 1, 2]), "bgr8": (3, [2, 1, 0]), "rgba8": (4, [0, 1, 2]), "bgra8": (4, [2, 1, 0])}
"""The number of channels, and the indices of red, green and blue."""
COEFFICIENT_COUNTS = {"": (4, 5, 8), "plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}


def decode_image(image: Any) -> np.ndarray:
    """Return a sensor_msgs/Image as an RGB array."""
    channel_count, channels = ENCODINGS[validation.check_choice("image encoding", image.encoding, ENCODINGS)]
    row_size = channel_count * image.width
    if not 0 < row_size <= image.step or not 0 < len(image.data) == image.height * image.step:
        raise ValueError(
            f"the image has {len(image.data)} bytes, which does not match "
            f"width={image.width}, height={image.height} and step={image.step}"
        )
    rows = np.frombuffer(image.data, np.uint8).reshape(image.height, image.step)[:, :row_size]
    return np.ascontiguousarray(rows.reshape(image.height, image.width, channel_count)[..., channels])


def undistort_image(pixels: np.ndarray, info: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the pinhole image and its intrinsics, from a raw image and its sensor_msgs/CameraInfo."""
    intrinsics, coefficients = np.array(info.k, float).reshape(3, 3), np.array(info.d, float)
    if not (np.isfinite([*info.k, *info.d]).all() and intrinsics[0, 0] > 0 and intrinsics[1, 1] > 0):
        raise ValueError("camera_info is uncalibrated: k and d must be finite, and the focal lengths positive")
    binning, roi = np.maximum((info.binning_x, info.binning_y), 1), info.roi
    width, height = ((roi.width or info.width, roi.height or info.height) // binning).tolist()
    if pixels.shape[:2] != (height, width):
        raise ValueError(
            f"the image is {pixels.shape[1]}x{pixels.shape[0]}, "
            f"but camera_info, with its roi and binning, describes {width}x{height}"
        )
    intrinsics[:2, 2] -= roi.x_offset, roi.y_offset
    intrinsics[:2, 2] -= (binning - 1) / 2  # a binned pixel's centre is that of the block that it combines
    intrinsics[:2] /= binning[:, None]

    is_fisheye = info.distortion_model == "equidistant"  # which is no pinhole even if every coefficient is zero
    if not (is_fisheye or coefficients.any()):
        return pixels, intrinsics
    counts = COEFFICIENT_COUNTS[validation.check_choice("distortion model", info.distortion_model, COEFFICIENT_COUNTS)]
    if coefficients[max(counts) :].any() or len(coefficients) < min(counts):
        raise ValueError(f"camera_info has {len(coefficients)} coefficients; {info.distortion_model!r} takes {counts}")
    coefficients = np.append(coefficients, np.zeros(max(counts)))[: max(counts)]
    if is_fisheye:
        return cv2.fisheye.undistortImage(pixels, intrinsics, coefficients, Knew=intrinsics), intrinsics
    return cv2.undistort(pixels, intrinsics, coefficients), intrinsics


def parse_camera_pose(values: Sequence[float], order: str) -> poses.Pose:
    """Return the pose from a position and a quaternion. `order` is "wxyz", "xyzw", or "" if it was not given."""
    if len(values) != 7 or not np.isfinite(values).all() or not abs(math.hypot(*values[3:]) - 1) < 0.02:
        raise ValueError(f"camera_pose must be a position and a quaternion of length 1, not {list(values)}")
    candidates = {
        "wxyz": poses.from_array(values),
        "xyzw": poses.from_array([*values[:3], values[6], *values[3:6]]),
    }
    if order:
        return candidates[validation.check_choice("camera_pose_order", order, candidates)]
    # Both orders give a unit quaternion, and an upright camera stays upright, so no check can tell them apart.
    if abs(np.dot(candidates["wxyz"][1], candidates["xyzw"][1])) < 1 - 1e-6:
        raise ValueError(
            "the quaternion of camera_pose is ambiguous: add -p camera_pose_order:=wxyz for the output of "
            "`maniploco calibrate`, or -p camera_pose_order:=xyzw for ROS's order"
        )
    return candidates["wxyz"]
