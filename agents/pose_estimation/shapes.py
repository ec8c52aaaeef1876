"""The objects' surfaces and symmetries."""

import itertools
import math
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from maniploco_envs.math import poses
from maniploco_envs.perception.cuboids import CUBOIDS, compute_look_at_rotation
from maniploco_envs.robots.camera import compute_camera_quat
from maniploco_envs.robots.objects import OBJECTS

CANONICAL_VIEW = poses.rotation_matrix(compute_camera_quat(0.0, -0.6)).T
"""In a camera's frame, an upright object whose x points away, seen from 35° above."""
SYMMETRY_TOLERANCE = 0.002  # m
TIE_TOLERANCE = 0.3  # in the rotation's trace: about 6° either side of the angle at which two orderings swap


@cache
def compute_surface_points(object_index: int, points_per_edge: int) -> np.ndarray:
    """Return (points, 3): a grid on a cube's faces, projected onto the object's surface."""
    solid = OBJECTS[object_index].colliders[0]
    grid = np.array(list(itertools.product(np.linspace(-1, 1, points_per_edge), repeat=3)))
    points = grid[np.abs(grid).max(1) == 1]
    if round_axes := {"sphere": 3, "cylinder": 2}.get(solid.kind):
        part = points[:, :round_axes]
        part *= np.abs(part).max(1, keepdims=True) / np.linalg.norm(part, axis=1, keepdims=True).clip(1e-9)
    return points * solid.size / 2


@cache
def _compute_symmetries(object_index: int) -> np.ndarray:
    solid = OBJECTS[object_index].colliders[0]
    if solid.kind == "cylinder":
        return Rotation.create_group("D720").as_matrix()
    rotations = Rotation.create_group("O").as_matrix()
    return rotations[np.abs(np.abs(rotations) @ solid.size - solid.size).max(1) < SYMMETRY_TOLERANCE]


def compute_keypoint_labels(object_index: int, pose: poses.Pose) -> np.ndarray:
    """Return two equally valid orderings (2, 9, 3) of the cuboid's keypoints, in the camera's frame.

    A symmetric object looks the same in several poses, so an image does not identify its corners. They are ordered for
    the equivalent pose that is nearest to `CANONICAL_VIEW`. The two orderings differ only near a tie.
    """
    pos, rotation = np.array(pose[0]), poses.rotation_matrix(pose[1])
    canonical = compute_look_at_rotation(pos) @ CANONICAL_VIEW
    rotations = np.stack([canonical, canonical])
    if OBJECTS[object_index].colliders[0].kind != "sphere":
        equivalents = rotation @ _compute_symmetries(object_index)
        similarity = (equivalents * canonical).sum((1, 2))
        second, first = np.argsort(similarity)[-2:]
        rotations = equivalents[
            [first, second if math.isclose(*similarity[[first, second]], abs_tol=TIE_TOLERANCE) else first]
        ]
    return CUBOIDS[OBJECTS[object_index].name].keypoints @ rotations.transpose(0, 2, 1) + pos
