"""Imports OpenCV, or raises an error with the install command."""

import importlib
from typing import Any

import numpy as np

from ..math import geometry as g
from ..math.poses import Pose

try:
    cv2: Any = importlib.import_module("cv2")
except ModuleNotFoundError:
    raise ModuleNotFoundError("working with images needs OpenCV: pip install 'maniploco[vision]'") from None


def convert_to_pose(rotation_vector: np.ndarray, translation: np.ndarray) -> Pose:
    """Convert OpenCV's rotation vector and translation to a position and a quaternion."""
    return g.vec(translation.ravel()), g.from_rotvec(g.vec(rotation_vector.ravel()))


def check_image(image: np.ndarray) -> np.ndarray:
    """Return `image` if it is a non-empty (height, width, 3) uint8 array, or raise a ValueError."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        description = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise ValueError(f"an image must be an RGB array of uint8, shaped (height, width, 3), not {description}")
    return image
