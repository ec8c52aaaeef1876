"""The ground in MuJoCo: a plane, a height field and boxes, which each environment places for its own ground record."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from ...math import geometry as g
from ...math.compiled import Record, Records, compiled
from ...terrains import ground as grounds
from ...terrains.terrain import Terrain
from ..scene import GROUND

UNUSED_POSITION = (0.0, 0.0, -1e4)
FIELD_BASE_DEPTH = 1.0  # m


class GroundGeoms(NamedTuple):
    """The geoms' arrays, each (num_envs, geoms, ...). The ground's geoms come first: plane, field and boxes."""

    pos: np.ndarray
    quat: np.ndarray
    size: np.ndarray
    rbound: np.ndarray
    dataid: np.ndarray


class GroundLayout(NamedTuple):
    plane_count: int
    field_count: int
    box_count: int
    radius: float

    @classmethod
    def from_terrain(cls, terrain: Terrain) -> "GroundLayout":
        return cls(int(terrain.has_plane), int(bool(terrain.fields)), terrain.box_count, terrain.radius)


def add_ground_geoms(spec: mujoco.MjSpec, terrain: Terrain) -> int:
    """Add the geoms that any of the terrain's episodes needs, and return their number."""
    geoms: list[dict] = [{"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": (0, 0, 1)}] * terrain.has_plane
    for index, field in enumerate(terrain.fields):
        (row_count, column_count), (lowest, highest) = field.heights.shape, field.height_range
        size = (*field.half_widths, highest - lowest, FIELD_BASE_DEPTH)  # MuJoCo rescales the samples to 0 to 1
        spec.add_hfield(name=str(index), nrow=row_count, ncol=column_count, size=size, userdata=field.heights.ravel())
        if index == 0:
            geoms.append({"type": mujoco.mjtGeom.mjGEOM_HFIELD, "hfieldname": "0", "pos": (0, 0, lowest)})
    geoms += [{"type": mujoco.mjtGeom.mjGEOM_BOX, "size": (1, 1, 1), "pos": UNUSED_POSITION}] * terrain.box_count
    for index, attributes in enumerate(geoms):
        spec.worldbody.add_geom(name=f"{GROUND}/{index}", **attributes)
    return len(geoms)


def describe_fields(terrain: Terrain) -> np.ndarray:
    """Return (fields, 2): each field's lowest height, and the radius of its bounding sphere."""
    rows = [
        (field.height_range[0], math.hypot(*field.half_widths, np.ptp(field.height_range) + FIELD_BASE_DEPTH))
        for field in terrain.fields
    ]
    return np.array(rows or [(0.0, 0.0)])


@compiled
def reset_ground_geoms(
    geoms: GroundGeoms, setups: Records, layout: GroundLayout, fields: np.ndarray, env_ids: np.ndarray
) -> None:
    """Shape the geoms for each of `env_ids`. `fields` is from `describe_fields`."""
    first_box = layout.plane_count + layout.field_count
    for env_index in env_ids:
        ground, pos = setups[env_index].ground, geoms.pos[env_index]
        for geom in range(first_box + layout.box_count):
            g.copy_into(pos[geom], UNUSED_POSITION)
        if ground.kind == grounds.PLANE:
            g.copy_into(pos[0], g.ZERO)
            g.copy_into(geoms.quat[env_index, 0], g.from_rpy(0.0, -math.atan(ground.height), 0.0))
        elif ground.kind == grounds.FIELD:
            g.copy_into(pos[layout.plane_count], (0.0, 0.0, fields[ground.field, 0]))
            geoms.rbound[env_index, layout.plane_count] = fields[ground.field, 1]
            geoms.dataid[env_index, layout.plane_count] = ground.field
        else:
            half_sizes = grounds.get_box_half_sizes(ground, layout.radius)
            for geom in range(first_box, first_box + layout.box_count):
                g.copy_into(geoms.size[env_index, geom], half_sizes)
                geoms.rbound[env_index, geom] = g.norm(half_sizes)
            _place_boxes(pos[first_box:], ground, g.vec(setups[env_index].base_pos), layout.radius)


@compiled
def move_ground_boxes(
    geom_pos: np.ndarray, setups: Records, qpos: np.ndarray, layout: GroundLayout, env_ids: np.ndarray
) -> None:
    """Keep the steps or the boxes of each of `env_ids` around its robot."""
    for env_index in env_ids:
        box_pos = geom_pos[env_index, layout.plane_count + layout.field_count :]
        _place_boxes(box_pos, setups[env_index].ground, g.vec(qpos[env_index]), layout.radius)


@compiled
def _place_boxes(box_pos: np.ndarray, ground: Record, centre: g.Vec, radius: float) -> None:
    column_count, row_count = grounds.count_boxes(ground.kind, ground.cell_size, radius)
    for index in range(column_count * row_count):
        g.copy_into(box_pos[index], grounds.get_box_position(ground, index, centre[0], centre[1], radius))
