"""Convex geometry of collision shapes: hulls of meshes, extents and overlap."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..math import geometry as g
from ..math import poses
from .mesh import MeshData
from .model import Link, Shape

DIRECTION_COUNT = 120  # a hull keeps the farthest vertex along each of these directions
MIN_THICKNESS = 1e-5  # m; a flatter mesh has no convex hull


def _build_directions() -> np.ndarray:
    """Return the six axis directions, and a Fibonacci lattice on the sphere."""
    index = np.arange(DIRECTION_COUNT) + 0.5
    z, azimuth = 1 - 2 * index / DIRECTION_COUNT, np.pi * (1 + 5**0.5) * index
    lattice = np.stack([np.sqrt(1 - z * z) * np.cos(azimuth), np.sqrt(1 - z * z) * np.sin(azimuth), z], axis=1)
    return np.concatenate([np.eye(3), -np.eye(3), lattice])


DIRECTIONS = _build_directions()


def transform_points(pose: poses.Pose, points: np.ndarray) -> np.ndarray:
    return points @ poses.rotation_matrix(pose[1]).T + pose[0]


def compute_points(shape: Shape) -> np.ndarray:
    """Return points (count, 3) in the link's frame, whose convex hull approximates that of `shape`."""
    half_sizes = np.array(shape.size) / 2
    if shape.mesh:
        points = np.concatenate([part.vertices for part in shape.mesh.load_parts()])
    elif shape.kind == "box":
        points = np.array(list(itertools.product((-1, 1), repeat=3))) * half_sizes
    else:
        radial = DIRECTIONS
        if shape.kind == "cylinder":
            radial = DIRECTIONS * (1, 1, 0) / np.hypot(*DIRECTIONS.T[:2]).clip(1e-9)[:, None]
        points = shape.radius * radial
        if shape.kind != "sphere":
            points[:, 2] += np.copysign(shape.length / 2, DIRECTIONS[:, 2])
    return transform_points((shape.pos, shape.quat), points)


def compute_link_points(link: Link, pose: poses.Pose = poses.ORIGIN) -> np.ndarray:
    """Return `compute_points` of all of the link's colliders, in the frame where the link has `pose`."""
    return transform_points(pose, np.concatenate([np.zeros((0, 3)), *map(compute_points, link.colliders)]))


def check_collision_meshes(link: Link) -> None:
    for shape in link.colliders:
        try:
            if shape.mesh and not np.isfinite(compute_points(shape)).all():
                raise ValueError("a vertex is not finite")
        except Exception as error:  # each format's parser raises its own types
            path = getattr(shape.mesh, "path", "")
            raise ValueError(f"the collision mesh {path} of the link {link.name!r} cannot be read: {error}") from None


def convert_to_convex(link: Link, slice_axis: g.Vec = g.ZERO, slice_count: int = 1) -> Link:
    """Replace each collision mesh by its convex hull, or by the hulls of `slice_count` slices along `slice_axis`.

    Slices keep the concavity of a gripper's jaw. Shapes with no volume are removed, because nothing can touch them.
    """
    shapes: list[Shape] = []
    for shape in link.colliders:
        if shape.mesh is None:
            shapes += [shape] * (min(shape.size) > 0)
        else:
            point_sets = _slice_mesh(shape, slice_axis, slice_count) if slice_count > 1 else [compute_points(shape)]
            shapes += [Shape("mesh", g.ZERO, mesh=hull) for points in point_sets if (hull := _build_hull(points))]
    return replace(link, colliders=tuple(shapes))


def _slice_mesh(shape: Shape, axis: g.Vec, slice_count: int) -> Iterable[np.ndarray]:
    assert shape.mesh is not None
    triangles = np.concatenate([part.vertices[part.faces] for part in shape.mesh.load_parts()])
    starts, ends = (
        transform_points((shape.pos, shape.quat), each.reshape(-1, 3)) for each in (triangles, np.roll(triangles, 1, 1))
    )
    start_levels, end_levels = starts @ axis, ends @ axis
    for low, high in itertools.pairwise(np.linspace(start_levels.min(), start_levels.max(), slice_count + 1)):
        points = [starts[(low <= start_levels) & (start_levels <= high)]]
        for level in (low, high):
            crosses = (start_levels - level) * (end_levels - level) < 0
            fractions = (level - start_levels[crosses]) / (end_levels - start_levels)[crosses]
            points.append(starts[crosses] + fractions[:, None] * (ends - starts)[crosses])
        yield np.concatenate(points)


def _build_hull(points: np.ndarray) -> MeshData | None:
    from scipy.spatial import ConvexHull  # slow to import

    if len(points) < 4:
        return None
    centred = points - points.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(points))
    if variances[0] < MIN_THICKNESS**2:
        return None
    whitened = centred @ axes / np.sqrt(variances)  # so that a long shape keeps its cross-section
    vertices = points[np.unique([(whitened @ direction).argmax() for direction in DIRECTIONS])]
    hull = ConvexHull(vertices)
    a, b, c = vertices[hull.simplices].swapaxes(0, 1)
    is_outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(1) > 0
    return MeshData(vertices, np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1]))


def are_overlapping(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the convex hulls of two sets of points intersect."""
    if ((first @ DIRECTIONS.T).min(0) > (second @ DIRECTIONS.T).max(0)).any():
        return False
    from scipy.optimize import nnls  # slow to import

    counts = len(first), len(second)
    weight_sums = np.repeat(np.eye(2), counts, axis=1)
    return nnls(np.vstack([np.hstack([first.T, -second.T]), weight_sums]), [0, 0, 0, 1, 1])[1] < 1e-6
