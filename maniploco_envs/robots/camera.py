"""A pinhole camera on a robot, in OpenCV's conventions.

The camera's frame has x to the image's right, y down and z forward. Pixel (0, 0) is the centre of the top left one.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..math import geometry as g
from ..math.poses import Pose

FORWARD: g.Quat = (0.5, -0.5, 0.5, -0.5)
"""An upright camera that looks along its link's x."""


class Window(NamedTuple):
    """A rectangle of an image, in pixels."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Camera:
    link: str
    pos: g.Vec = g.ZERO
    quat: g.Quat = FORWARD
    width: int = 640
    height: int = 480
    field_of_view: float = 70.0
    """The horizontal field of view, in degrees."""
    near: float = 0.02
    """The near clipping distance in metres. It hides the camera's own housing."""
    smoothing: int = 1
    """The supersampling factor per axis. The rendering cost grows with its square."""

    @property
    def pose(self) -> Pose:
        return self.pos, self.quat

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def intrinsics(self) -> np.ndarray:
        focal = self.width / 2 / math.tan(math.radians(self.field_of_view) / 2)
        return np.array([[focal, 0.0, (self.width - 1) / 2], [0.0, focal, (self.height - 1) / 2], [0.0, 0.0, 1.0]])

    def scaled(self, width: int) -> "Camera":
        """Return this camera with an image `width` pixels wide, and the same field of view."""
        return replace(self, width=width, height=round(width * self.height / self.width))


def compute_camera_quat(azimuth: float = 0.0, elevation: float = 0.0) -> g.Quat:
    """Return the orientation of an upright camera, rotated left from its link's x and then up, in radians."""
    return g.multiply(g.from_rpy(0.0, -elevation, azimuth), FORWARD)


def crop_intrinsics(intrinsics: np.ndarray, window: Window) -> np.ndarray:
    """Return the intrinsic matrix of a window of the image."""
    return np.array([[1.0, 0.0, -window.left], [0.0, 1.0, -window.top], [0.0, 0.0, 1.0]]) @ intrinsics


def resize_intrinsics(intrinsics: np.ndarray, factor: float) -> np.ndarray:
    """Return the intrinsic matrix of the image with `factor` times the pixels along each side."""
    shift = (factor - 1) / 2
    return np.array([[factor, 0.0, shift], [0.0, factor, shift], [0.0, 0.0, 1.0]]) @ intrinsics


def project(intrinsics: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the pixel coordinates (..., 2) of `points` (..., 3), given in the camera's frame."""
    scaled = points @ intrinsics.T
    return scaled[..., :2] / scaled[..., 2:]
