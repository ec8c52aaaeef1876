"""The requests that the rendering process takes. Importing them needs neither MuJoCo nor Numba."""

from typing import NamedTuple

import numpy as np


class Triangles(NamedTuple):
    vertices: np.ndarray
    normals: np.ndarray
    faces: np.ndarray


class Geom(NamedTuple):
    """A primitive, or with `triangles` a mesh, at the (4, 4) `transform` in its group's frame."""

    group: int
    transform: np.ndarray
    colour: tuple[float, float, float]
    kind: str
    half_sizes: tuple[float, ...]
    triangles: Triangles | None


class SceneDescription(NamedTuple):
    geoms: list[Geom]
    ground: Triangles
    tile_size: float
    width: int
    height: int
    fog_range: tuple[float, float]
    shadow_radius: float


class FrameRequest(NamedTuple):
    scene_id: int
    description: SceneDescription | None
    """Given with a scene's first frame."""
    ground: Triangles | None
    """Given when the ground has moved."""
    group_transforms: np.ndarray
    camera_transform: np.ndarray
    """(4, 4), in OpenCV's convention."""
    focal_length: float
    """In pixels."""
    near: float
    focus: tuple[float, float, float]
    light_direction: tuple[float, float, float]
