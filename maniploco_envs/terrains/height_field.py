"""Height fields: the built-in rough ground, and those that users register."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from .. import validation
from ..validation import UsageError

ROUGH_CELL_SIZE = 0.075  # m between samples
ROUGH_GRID_SIZE = 385
ROUGH_FEATURE_CELLS = 4  # 0.3 m
MIN_HALF_WIDTH = 14.4  # m; MuJoCo has no ground beyond a field
CELL_SIZE_RANGE = (0.02, 10.0)  # m
MAX_SIDE = 4096  # samples
MAX_HEIGHT = 100.0  # m


@dataclass(frozen=True, eq=False)
class HeightField:
    heights: np.ndarray
    """(y, x) samples in metres, centred on the origin."""
    cell_size: float
    """The distance between samples, in metres."""

    @cached_property
    def height_range(self) -> tuple[float, float]:
        """The lowest and the highest height. They differ even on level ground, which the engines require."""
        lowest = float(self.heights.min())
        return lowest, max(float(self.heights.max()), lowest + 1e-6)

    @property
    def half_widths(self) -> tuple[float, float]:
        """Along x and y, in metres."""
        row_count, column_count = self.heights.shape
        return self.cell_size * (column_count - 1) / 2, self.cell_size * (row_count - 1) / 2

    def extend_edges(self) -> "HeightField":
        """Return the field with its edges repeated out to MIN_HALF_WIDTH."""
        x_count, y_count = (
            max(0, math.ceil((MIN_HALF_WIDTH - each) / self.cell_size - 1e-6)) for each in self.half_widths
        )
        return HeightField(np.pad(self.heights, [(y_count, y_count), (x_count, x_count)], "edge"), self.cell_size)

    def compute_smoothed_heights(self, width: float) -> np.ndarray:
        """Return the mean of a square of `width` metres around each sample."""
        if not width:
            return self.heights
        from scipy import ndimage  # slow to import

        return ndimage.uniform_filter(self.heights, 2 * round(width / self.cell_size / 2) + 1, mode="nearest")


def create_height_field(heights: Any, cell_size: float) -> HeightField:
    """Return a validated copy of a user's `heights`."""
    cell_size = validation.check_number("cell_size", cell_size, *CELL_SIZE_RANGE)
    try:
        array = np.asarray(heights)
    except ValueError:
        raise UsageError("a terrain's heights must have rows of equal length") from None
    if array.dtype.kind not in "fiu" or array.ndim != 2:
        raise UsageError(f"a terrain's heights must be a 2D array of numbers, not {array.dtype} of shape {array.shape}")
    if not 2 <= min(array.shape) <= max(array.shape) <= MAX_SIDE:
        raise UsageError(f"a terrain's heights must have 2 to {MAX_SIDE} samples on each axis, not {array.shape}")
    array = array.astype(float)
    for row, column in np.argwhere(~(np.abs(array) <= MAX_HEIGHT))[:1]:
        raise UsageError(
            f"a terrain's heights must be finite and within ±{MAX_HEIGHT:g} m, "
            f"and heights[{row}, {column}] is {array[row, column]}"
        )
    return HeightField(array, cell_size)


@cache
def generate_rough_field(height: float) -> HeightField:
    """Return two octaves of noise between 0 and `height` metres. Its pattern is always the same."""
    from scipy import ndimage  # slow to import

    generator = np.random.default_rng(0)
    heights = np.zeros((ROUGH_GRID_SIZE, ROUGH_GRID_SIZE))
    for cells, weight in ((ROUGH_FEATURE_CELLS, 1.0), (ROUGH_FEATURE_CELLS // 2, 0.25)):
        knots = generator.uniform(size=2 * [(ROUGH_GRID_SIZE - 1) // cells + 1])
        heights += weight * ndimage.zoom(knots, ROUGH_GRID_SIZE / len(knots), order=1)
    return HeightField(height * (heights - heights.min()) / np.ptp(heights), ROUGH_CELL_SIZE)
