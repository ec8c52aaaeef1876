"""Supersampling. Unlike multisampling, it also smooths the edges of shadows."""

import numpy as np

MAX_SUPERSAMPLED_PIXELS = 1920 * 1080


def choose_supersampling(width: int, height: int) -> int:
    """Return the factor per axis for a frame of this size."""
    return 2 if width * height <= MAX_SUPERSAMPLED_PIXELS else 1


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the mean of each block of `factor` × `factor` pixels."""
    if factor == 1:
        return image
    total = sum(image[row::factor, column::factor].astype(np.uint16) for row, column in np.ndindex(factor, factor))
    return np.rint(total / np.float32(factor**2)).astype(np.uint8)
