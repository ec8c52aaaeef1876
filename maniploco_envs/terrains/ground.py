"""One episode's ground: a record that defines its height everywhere, for the tasks, the engines and the renderers.

`heights` is `Terrain.heights`: the samples of every height field in row 0, and their smoothed values in row 1.
"""

import math

import numpy as np

from ..math import random
from ..math.compiled import Record, compiled
from ..math.geometry import clamp

PLANE = 0
FIELD = 1
STAIRS = 2
BOXES = 3
MIN_BOX_HALF_THICKNESS = 0.1  # m

GROUND = np.dtype(
    [
        ("kind", "i8"),
        ("height", "f8"),  # a plane's rise per metre along x, a step's height, or the tallest box's
        ("cell_size", "f8"),  # between a field's samples, or the width of a step or a box
        ("smoothing", "f8"),  # the width over which `get_smoothed_height` averages
        ("landing_cells", "i8"),  # the level steps on each side of the one at the origin
        ("seed", "u8"),  # of the boxes' heights
        ("field", "i8"),  # the index in `Terrain.fields`
        ("offset", "i8"),  # the field's first column in `heights`
        ("row_count", "i8"),
        ("column_count", "i8"),
    ]
)
"""A record of zeros is flat ground."""


@compiled
def is_flat(ground: Record) -> bool:
    return ground.kind == PLANE and ground.height == 0


@compiled
def get_ground_height(ground: Record, heights: np.ndarray, x: float, y: float) -> float:
    """Return the height of the surface at (`x`, `y`), in metres."""
    if ground.kind == PLANE:
        return ground.height * x
    if ground.kind == FIELD:
        return _interpolate_field(ground, heights[0], x, y)
    return get_cell_height(ground, find_cell(x, ground.cell_size), find_cell(y, ground.cell_size))


@compiled
def get_smoothed_height(ground: Record, heights: np.ndarray, x: float, y: float) -> float:
    """Return the mean height of a square of side `ground.smoothing` around (`x`, `y`). It is continuous."""
    if ground.kind == PLANE or ground.smoothing == 0:
        return get_ground_height(ground, heights, x, y)
    if ground.kind == FIELD:
        return _interpolate_field(ground, heights[1], x, y)
    size, half_width, total = ground.cell_size, ground.smoothing / 2, 0.0
    for column in range(find_cell(x - half_width, size), find_cell(x + half_width, size) + 1):
        width = _compute_overlap(column, size, x, half_width)
        for row in range(find_cell(y - half_width, size), find_cell(y + half_width, size) + 1):
            total += width * _compute_overlap(row, size, y, half_width) * get_cell_height(ground, column, row)
    return total / ground.smoothing**2


@compiled
def find_cell(coordinate: float, cell_size: float) -> int:
    """Return the index of the cell that contains `coordinate`. Cell 0 is centred on the origin."""
    return int(math.floor(coordinate / cell_size + 0.5))  # noqa: RUF046  # it is a float on a GPU


@compiled
def get_cell_height(ground: Record, column: int, row: int) -> float:
    """Return the top of a step or a box. Stairs rise along x."""
    if ground.kind == STAIRS:
        return ground.height * (column - max(-ground.landing_cells, min(column, ground.landing_cells)))
    return ground.height * random.hash_to_fraction(ground.seed + np.uint64(column * 1_000_003 + row + 2**40))


@compiled
def _compute_overlap(cell: int, cell_size: float, centre: float, half_width: float) -> float:
    return min((cell + 0.5) * cell_size, centre + half_width) - max((cell - 0.5) * cell_size, centre - half_width)


@compiled
def _interpolate_field(ground: Record, samples: np.ndarray, x: float, y: float) -> float:
    last_column, last_row = ground.column_count - 1, ground.row_count - 1
    u = clamp(x / ground.cell_size + last_column / 2, 0.0, last_column - 1e-9)
    v = clamp(y / ground.cell_size + last_row / 2, 0.0, last_row - 1e-9)
    column, row = int(u), int(v)
    u, v = u - column, v - row
    lower = ground.offset + row * ground.column_count + column
    upper = lower + ground.column_count
    lower_height = samples[lower] * (1 - u) + samples[lower + 1] * u
    return lower_height * (1 - v) + (samples[upper] * (1 - u) + samples[upper + 1] * u) * v


@compiled
def count_boxes(kind: int, cell_size: float, radius: float) -> tuple[int, int]:
    """Return the columns and the rows of boxes that cover the ground within `radius` of any point."""
    if kind != STAIRS and kind != BOXES:
        return 0, 0
    count = int(math.ceil(2 * radius / cell_size)) + 1  # noqa: RUF046
    return count, 1 if kind == STAIRS else count


@compiled
def get_box_half_sizes(ground: Record, radius: float) -> tuple[float, float, float]:
    half_length = 1.5 * radius if ground.kind == STAIRS else ground.cell_size / 2
    return ground.cell_size / 2, half_length, max(MIN_BOX_HALF_THICKNESS, ground.height)


@compiled
def get_box_position(ground: Record, index: int, x: float, y: float, radius: float) -> tuple[float, float, float]:
    """Return the centre of the box `index`, among those that cover the ground around (`x`, `y`).

    As the point moves, only the boxes that it leaves behind change their position.
    """
    size = ground.cell_size
    column_count, row_count = count_boxes(ground.kind, size, radius)
    first_column, first_row = find_cell(x - radius, size), find_cell(y - radius, size)
    column = first_column + (index % column_count - first_column) % column_count
    row = first_row + (index // column_count - first_row) % row_count
    centre_y = radius * find_cell(y, radius) if ground.kind == STAIRS else size * row
    return size * column, centre_y, get_cell_height(ground, column, row) - get_box_half_sizes(ground, radius)[2]
