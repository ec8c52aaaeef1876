"""Prepares visual meshes for drawing: simplified to a triangle budget, with normals that keep sharp edges."""

import math
import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..robots.mesh import Colour, Mesh, MeshPart
from ..robots.model import Shape

FACES_PER_METRE = 30_000  # of a mesh's diagonal
FACE_BUDGET_RANGE = (6_000, 30_000)
MIN_PART_FACES = 100
MAX_PART_FACES = 100_000
CREASE_ANGLE = math.radians(35)
WELD_TOLERANCE = 1e-6  # m


class Surface(NamedTuple):
    """Triangles of one colour, in their shape's frame, with a normal for each vertex."""

    vertices: np.ndarray
    normals: np.ndarray
    faces: np.ndarray
    colour: Colour


def load_surfaces(shape: Shape) -> tuple[Surface, ...]:
    """Return the surfaces of a mesh shape. If its file cannot be read, warn and return none."""
    assert shape.mesh is not None
    try:
        return _prepare_surfaces(shape.mesh, tuple(shape.colour))
    except Exception as error:  # each of trimesh's parsers raises its own types
        name = getattr(shape.mesh, "path", "in memory")
        warnings.warn(f"the visual mesh {name} is not drawn: {type(error).__name__}: {error}", stacklevel=2)
        return ()


@lru_cache(maxsize=256)
def _prepare_surfaces(mesh: Mesh, default_colour: Colour) -> tuple[Surface, ...]:
    parts = _merge_by_colour(mesh.load_parts(), default_colour)
    if not parts:
        raise ValueError("it has no triangles")
    diagonal = np.linalg.norm(np.ptp(np.concatenate([part.vertices for part in parts]), axis=0))
    face_counts = np.array([len(part.faces) for part in parts])
    excess_counts = np.zeros(len(parts))
    if face_counts.sum() > (budget := np.clip(FACES_PER_METRE * diagonal, *FACE_BUDGET_RANGE)):
        # Weighted by area too, so that detailed screws do not take the triangles of a large, plain shell.
        areas = np.array([np.linalg.norm(_compute_area_normals(*part[:2]), axis=1).sum() for part in parts])
        weights = np.sqrt(areas * face_counts) + 1e-30
        excess_counts = face_counts - np.maximum(MIN_PART_FACES, budget * weights / weights.sum())
    surfaces = []
    for (vertices, faces, colour), excess_count in zip(parts, excess_counts, strict=True):
        if excess_count >= 1:
            vertices, faces = _simplify_mesh(vertices, faces, len(faces) - int(excess_count))
        if len(faces):
            surfaces.append(Surface(*compute_vertex_normals(vertices, faces), colour or default_colour))
    return tuple(surfaces)


def _merge_by_colour(parts: list[MeshPart], default_colour: Colour) -> list[MeshPart]:
    """Return one part for each colour, with coincident vertices welded and degenerate faces removed."""
    corners_by_colour: dict[Colour, list[np.ndarray]] = {}
    for vertices, faces, colour in parts:
        corners_by_colour.setdefault(colour or default_colour, []).append(vertices[faces.ravel()])
    merged = []
    for colour, arrays in corners_by_colour.items():
        corners = np.concatenate(arrays, dtype=float)
        if not np.isfinite(corners).all():
            raise ValueError("it has a vertex that is not finite")
        cells = np.rint(corners / WELD_TOLERANCE).astype(np.int64)
        # Rows as single values, which np.unique sorts several times faster than with `axis`.
        _, first, inverse = np.unique(cells.view("V24").ravel(), return_index=True, return_inverse=True)
        faces = inverse.reshape(-1, 3)
        if len(faces := faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]):
            merged.append(MeshPart(corners[first], faces, colour))
    return merged


def _simplify_mesh(vertices: np.ndarray, faces: np.ndarray, target_count: int) -> tuple[np.ndarray, np.ndarray]:
    from fast_simplification import simplify

    scale = 100 / np.ptp(vertices, axis=0).max()  # the library's error thresholds are absolute
    vertices, faces = simplify(vertices * scale, faces, target_count=target_count, preserve_border=True)
    if len(faces) > MAX_PART_FACES:  # a mesh of many open patches shrinks only if holes may open between them
        vertices, faces = simplify(vertices, faces, target_count=MAX_PART_FACES)
    return vertices / scale, faces


def compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return vertices, normals and faces in which two faces share vertices only below CREASE_ANGLE."""
    from scipy import sparse  # slow to import

    area_normals = _compute_area_normals(vertices, faces).repeat(3, axis=0)
    face_normals = _normalize_rows(area_normals)
    # Corner i starts the edge that ends at next_corners[i]. Its twin is the same edge in the adjacent face.
    corners = np.arange(faces.size)
    next_corners = np.roll(corners.reshape(-1, 3), -1, axis=1).ravel()
    starts = faces.ravel().astype(np.int64)
    keys, twin_keys = starts * len(vertices) + starts[next_corners], starts[next_corners] * len(vertices) + starts
    order = keys.argsort()
    twins = order.take(np.searchsorted(keys, twin_keys, sorter=order), mode="clip")
    is_smooth = (keys[twins] == twin_keys) & ((face_normals * face_normals[twins]).sum(1) > math.cos(CREASE_ANGLE))
    links = (corners[is_smooth], next_corners[twins[is_smooth]])
    graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(faces.size, faces.size))
    vertex_count, labels = sparse.csgraph.connected_components(graph, directed=False)
    new_vertices, normals = np.zeros((2, vertex_count, 3))
    new_vertices[labels] = vertices[starts]
    np.add.at(normals, labels, area_normals)
    return new_vertices, _normalize_rows(normals), labels.reshape(-1, 3)


def _compute_area_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return each face's normal, with a length of twice its area."""
    triangles = vertices[faces]
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
