"""Converts MuJoCo's geoms, from either file format, to shapes."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from ..math import geometry as g
from ..math import poses
from .mesh import Mesh, MeshData
from .model import Shape


def convert_geom(geom_type: int, half_sizes: Any, pose: poses.Pose, rgba: Sequence[float], mesh: Mesh | None) -> Shape:
    """Return the shape of a geom with MuJoCo's `geom_type`. An ellipsoid becomes a mesh."""
    kind: Any = mujoco.mjtGeom(geom_type).name.removeprefix("mjGEOM_").lower()
    x, y, z = (2 * float(half_size) for half_size in half_sizes)
    if kind == "ellipsoid":
        from trimesh.creation import icosphere  # slow to import

        sphere = icosphere(2)
        kind, mesh = "mesh", MeshData(np.array(sphere.vertices) * half_sizes, np.array(sphere.faces))
    sizes = {"box": (x, y, z), "sphere": (x, x, x), "cylinder": (x, x, y), "capsule": (x, x, x + y), "mesh": g.ZERO}
    if kind not in sizes:
        raise ValueError(f"a robot's link cannot have a geom of the type {kind!r}")
    return Shape(kind, sizes[kind], pose[0], poses.compute_rpy(pose[1]), g.vec(np.array(rgba[:3])), mesh)


def get_pose(element: Any) -> poses.Pose:
    """Return the pose of a body, a geom or a site in its parent's frame."""
    return g.vec(element.pos), g.quat(element.quat)
