"""The ground as a mesh that follows a point in steps that keep its chequerboard in place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..math.compiled import Record
from ..terrains.ground import BOXES, GROUND, STAIRS, find_cell
from ..terrains.terrain import Terrain
from .style import GROUND_TINT, TILE_COLOURS
from .surfaces import Surface

LINE_SPACING = 0.075  # m
TILE_CELLS = 6
TILE_SIZE = TILE_CELLS * LINE_SPACING
# Grid lines in multiples of LINE_SPACING from the centre. Their spacing grows up to a range that fog hides.
FAR_LINES = (120, 168, 240, 384, 768, 1536)
FLAT_LINES = (*range(12, 97, 12), *FAR_LINES)
ROUGH_LINES = (*range(1, 30), *range(30, 54, 2), *range(54, 97, 6), *FAR_LINES)
EDGE_OFFSETS = (-0.003, -0.001, 0.001, 0.003)  # m; two lines on each side of a riser keep both faces' normals apart
EDGE_COUNT = 26
FLAT = Terrain()

Tile = tuple[int, int]


class GroundPatch(NamedTuple):
    """One episode's ground around a tile. Equal patches have equal meshes."""

    terrain: Terrain
    record_bytes: bytes
    tile: Tile

    @property
    def record(self) -> Record:
        return np.frombuffer(bytearray(self.record_bytes), GROUND)[0]

    @property
    def origin(self) -> np.ndarray:
        return np.multiply(self.tile, TILE_SIZE)

    @property
    def has_risers(self) -> bool:
        return self.record["kind"] in (STAIRS, BOXES)

    def list_riser_lines(self, axis: int) -> np.ndarray:
        """Return the grid lines of the nearest EDGE_COUNT edges of cells, in metres from `origin`."""
        cell_size = float(self.record["cell_size"])
        cells = find_cell(self.origin[axis], cell_size) + np.arange(EDGE_COUNT) - EDGE_COUNT // 2
        return np.add.outer((cells + 0.5) * cell_size - self.origin[axis], EDGE_OFFSETS).ravel()


def find_centre_tile(point: Sequence[float]) -> Tile:
    """Return the tile nearest to `point` among those with even indices."""
    return 2 * round(point[0] / TILE_SIZE / 2), 2 * round(point[1] / TILE_SIZE / 2)


def find_flat_patch(centre: Sequence[float]) -> GroundPatch:
    return GroundPatch(FLAT, bytes(GROUND.itemsize), find_centre_tile(centre))


def build_grid(patch: GroundPatch, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return vertices relative to the patch's origin, normals, and two triangles for each cell as (rows, columns, 6).

    `x` and `y` are the grid lines' offsets from that origin, in metres.
    """
    z = patch.terrain.sample_heights(patch.record, x + patch.origin[0], y[:, None] + patch.origin[1])
    vertices = np.stack([*np.meshgrid(x, y), z], axis=-1).reshape(-1, 3)
    slope_y, slope_x = np.gradient(z, y, x)
    normals = np.stack([-slope_x, -slope_y, np.ones_like(z)], axis=-1).reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    corners = np.arange(z.size).reshape(z.shape)[:-1, :-1, None]
    return vertices, normals, corners + np.array([0, 1, len(x) + 1, 0, len(x) + 1, len(x)])


def build_wide_ground(patch: GroundPatch) -> Surface:
    """Return ground that reaches 115 m from the patch's origin, in the world. Its faces depend on the terrain alone."""
    half = LINE_SPACING * np.array(FLAT_LINES if patch.terrain.is_flat else ROUGH_LINES)
    x = y = np.concatenate([-half[::-1], [0], half])
    if patch.has_risers:
        far_count = len(x) - EDGE_COUNT * len(EDGE_OFFSETS)
        before, after = (np.geomspace(0.1, half[-1], count) for count in (far_count // 2, far_count - far_count // 2))
        x, y = (
            np.concatenate([lines[0] - before[::-1], lines, lines[-1] + after])
            for lines in map(patch.list_riser_lines, (0, 1))
        )
    vertices, normals, cells = build_grid(patch, x, y)
    vertices[:, :2] += patch.origin
    colour = tuple(np.multiply(TILE_COLOURS[0][:3], GROUND_TINT).tolist())
    return Surface(vertices, normals, cells.reshape(-1, 3), colour)
