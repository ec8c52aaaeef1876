"""Draws AprilTags of the family 36h11, and finds them in images.

A tag's frame is at its centre, with x to its right, y to its top and z out of its face.
It is upright as in the AprilTag project's images.
Its size is the side of its black square, in metres.
"""

import itertools
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import validation
from ..math import geometry as g
from ..math import poses
from ..robots.model import Shape, box
from .opencv import check_image, convert_to_pose, cv2

FAMILY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
CELLS_PER_SIDE = 8  # along the black square's side
INK_THICKNESS = 0.0002  # m
PAPER_THICKNESS = 0.001  # m
# OpenCV stores each tag rotated by 180°, so its first corner is the bottom right of the official image.
CORNERS = np.array([(0.5, -0.5, 0.0), (-0.5, -0.5, 0.0), (-0.5, 0.5, 0.0), (0.5, 0.5, 0.0)])


def build_tag_shapes(tag_id: int, size: float, pos: g.Vec = g.ZERO, rpy: g.Vec = g.ZERO) -> tuple[Shape, ...]:
    """Return the boxes of a tag on white paper, which is 1.25 times `size` and lies in the 1.2 mm behind its face."""
    validation.check_integer("tag_id", tag_id, 0, len(FAMILY.bytesList) - 1)
    cell, pose = validation.check_number("size", size, 0.001) / CELLS_PER_SIDE, (g.vec(pos), g.from_rpy(*rpy))
    side = (CELLS_PER_SIDE + 2) * cell
    shapes = [
        box(
            (side, side, PAPER_THICKNESS),
            poses.apply(pose, (0.0, 0.0, -INK_THICKNESS - PAPER_THICKNESS / 2)),
            rpy,
            (1.0, 1.0, 1.0),
        )
    ]
    for row, row_values in enumerate(np.rot90(cv2.aruco.generateImageMarker(FAMILY, tag_id, CELLS_PER_SIDE), 2)):
        start = 0
        for is_white, run in itertools.groupby(row_values):
            length = len(list(run))
            if not is_white:
                centre = (
                    (start + (length - CELLS_PER_SIDE) / 2) * cell,
                    ((CELLS_PER_SIDE - 1) / 2 - row) * cell,
                    -INK_THICKNESS / 2,
                )
                shapes.append(
                    box((length * cell, cell, INK_THICKNESS), poses.apply(pose, centre), rpy, (0.0, 0.0, 0.0))
                )
            start += length
    return tuple(shapes)


@cache
def _create_detector() -> Any:
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_APRILTAG  # others have range errors of centimetres
    return cv2.aruco.ArucoDetector(FAMILY, parameters)


def find_tags(
    image: np.ndarray, intrinsics: np.ndarray, size: float, distortion: ArrayLike = ()
) -> dict[int, poses.Pose]:
    """Return each tag's pose in the camera's frame, by its id.

    Args:
        image: RGB, as uint8.
        intrinsics: The 3 × 3 camera matrix.
        size: The side of the black square, in metres.
        distortion: OpenCV's coefficients (k1, k2, p1, p2[, k3, ...]), or none for a rectified image.
    """
    corners = CORNERS * validation.check_number("size", size, 0.001)
    camera_model = _validate_camera_model(intrinsics, distortion)
    outlines, ids, _ = _create_detector().detectMarkers(cv2.cvtColor(check_image(image), cv2.COLOR_RGB2GRAY))
    tag_poses = {}
    for outline, tag_id in zip(outlines, () if ids is None else ids.ravel().tolist(), strict=True):
        pixels = outline.reshape(4, 2).astype(float) - 0.5  # this refinement counts from a pixel's corner
        is_solved, *pose = cv2.solvePnP(corners, pixels, *camera_model, flags=cv2.SOLVEPNP_SQPNP)
        if is_solved:
            tag_poses[tag_id] = convert_to_pose(*cv2.solvePnPRefineLM(corners, pixels, *camera_model, *pose))
    return tag_poses


def _validate_camera_model(intrinsics: ArrayLike, distortion: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
    matrix, coefficients = np.asarray(intrinsics, float), np.asarray(distortion, float).ravel()
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or (matrix.diagonal() <= 0).any():
        raise ValueError(f"intrinsics must be a 3 × 3 camera matrix with positive focal lengths, not {matrix.tolist()}")
    if len(coefficients) not in (0, 4, 5, 8, 12, 14) or not np.isfinite(coefficients).all():
        raise ValueError(f"distortion must be 4, 5, 8, 12 or 14 finite coefficients, not {coefficients.tolist()}")
    return matrix, coefficients if len(coefficients) else None
