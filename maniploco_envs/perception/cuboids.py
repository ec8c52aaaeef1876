"""Each object's cuboid, and the square crop in which the keypoint network finds its corners."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..robots.camera import resize_intrinsics
from ..robots.objects import OBJECTS
from .opencv import cv2

KEYPOINTS = np.array([*itertools.product((-0.5, 0.5), repeat=3), (0.0, 0.0, 0.0)])
"""The eight corners and the centre of a unit cube."""
CROP_SIZE = 64  # pixels per side
MARGIN = 1.2  # the ratio of the crop's side to the cuboid's diagonal
MAX_DOWNSCALE = 8


class Cuboid(NamedTuple):
    class_index: int
    """The object's index among the networks' classes."""
    keypoints: np.ndarray
    radius: float
    """Half of its diagonal."""


CUBOIDS = {
    link.name: Cuboid(class_index, KEYPOINTS * link.colliders[0].size, math.hypot(*link.colliders[0].size) / 2)
    for class_index, link in enumerate(OBJECTS)
}


def compute_look_at_rotation(pos: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation that points a camera's optical axis at `pos`, which is in its frame."""
    x, y, z = (pos / np.linalg.norm(pos)).tolist()
    factor = 1 / (1 + z)
    return np.array([[1 - x * x * factor, -x * y * factor, x], [-x * y * factor, 1 - y * y * factor, y], [-x, -y, z]])


def crop_object(
    image: np.ndarray, intrinsics: np.ndarray, pos: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Warp `image` to a virtual camera that points at `pos` and is zoomed to fit a sphere of `radius` there.

    Return the crop, that camera's intrinsics and its rotation. The keypoint network thus sees one scale and one
    perspective, for any intrinsics and any position in the frame.
    """
    focal_length, principal_point = CROP_SIZE / 2 * np.linalg.norm(pos) / (MARGIN * radius), (CROP_SIZE - 1) / 2
    crop_intrinsics = np.array(
        [[focal_length, 0.0, principal_point], [0.0, focal_length, principal_point], [0.0, 0.0, 1.0]]
    )
    rotation = compute_look_at_rotation(pos)
    downscale = min(math.ceil(0.8 * intrinsics[0, 0] / focal_length), MAX_DOWNSCALE)  # a warp alone would alias
    to_source = intrinsics @ rotation @ np.linalg.inv(resize_intrinsics(crop_intrinsics, downscale))
    side = CROP_SIZE * downscale
    view = cv2.warpPerspective(image, to_source, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.resize(view, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA), crop_intrinsics, rotation
