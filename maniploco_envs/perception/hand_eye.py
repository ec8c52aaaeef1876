"""Hand-eye calibration: a camera's pose, from pairs of the hand's pose and a tag's pose in the camera's frame."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import stdtrit

from .. import validation
from ..csv_reader import LENGTH_UNITS, Column, read_table
from ..math import geometry as g
from ..math.poses import Pose
from .hand_eye_solver import Solution, Transform, solve_hand_eye

MOUNTS = {"base": "hand", "wrist": "base"}
"""The frame that carries the tag, by the camera's mount."""
AXES = ("x", "y", "z", "qw", "qx", "qy", "qz")
PARTS = ("hand", "tag")
COLUMNS = [Column(f"{part}_{axis}", units=LENGTH_UNITS if axis in AXES[:3] else {}) for part in PARTS for axis in AXES]
MIN_PAIR_COUNT = 4  # three pairs would fit, with too little redundancy to reveal an error
MAX_PAIR_COUNT = 100_000
MIN_ROTATION = math.radians(3)
MAX_POSITION_RESIDUAL = 0.03  # m
MAX_ANGLE_RESIDUAL = math.radians(5)
MAX_SCALE_ERROR = 0.02
SCALE_CONFIDENCE = 0.997
MAX_DISTANCE = 20.0  # m


class Calibration(NamedTuple):
    camera: Pose
    """In the base's frame, or for a wrist camera in the hand's."""
    tag: Pose
    """In the other of those two frames."""
    position_residual: float
    """The root mean square distance, in metres, between the measured and the predicted tag positions."""
    angle_residual: float
    """The same for the orientations, in radians."""
    position_uncertainty: float
    """The standard error of the camera's position, if the pairs' errors are independent."""
    angle_uncertainty: float
    tag_scale: float
    """The fitted ratio of the measured tag distances to the true ones. `camera` and `tag` are corrected for it."""


def read_pairs(path: str | Path) -> tuple[list[Pose], list[Pose]]:
    """Return the hand's poses and the tag's, from the CSV columns hand_x to hand_qz and tag_x to tag_qz."""
    table = read_table(path, COLUMNS, max_row_count=MAX_PAIR_COUNT)
    poses = []
    for part in PARTS:
        names = [f"{part}_{axis}" for axis in AXES]
        rows = table.stack_columns(names)
        for columns, is_invalid, reason in _find_invalid_poses(rows):
            table.reject_rows(names[columns], is_invalid, reason)
        rows[:, 3:] /= np.linalg.norm(rows[:, 3:], axis=1, keepdims=True)
        poses.append([((x, y, z), (qw, qx, qy, qz)) for x, y, z, qw, qx, qy, qz in rows.tolist()])
    return poses[0], poses[1]


def calibrate(hands: Sequence[Pose], tags: Sequence[Pose], mount: str) -> Calibration:
    """Fit the camera's pose to `hands`, in the base's frame, and `tags`, in the camera's.

    `mount` is "base" or "wrist". Degenerate or inconsistent pairs raise a ValueError.
    """
    validation.check_choice("mount", mount, MOUNTS)
    if len(hands) != len(tags):
        raise ValueError(f"there are {len(hands)} hand poses and {len(tags)} tag poses, which must come in pairs")
    if not MIN_PAIR_COUNT <= len(hands) <= MAX_PAIR_COUNT:
        raise ValueError(f"calibration takes {MIN_PAIR_COUNT} to {MAX_PAIR_COUNT:,} pose pairs, not {len(hands):,}")
    links, detections = _convert_poses(hands, "hand"), _convert_poses(tags, "tag")
    if mount == "base":
        links = Transform(-links.rotation.inv().apply(links.position), links.rotation.inv())
    _check_motion(links.rotation.as_matrix())
    solution = solve_hand_eye(links, detections)
    camera, tag = (
        (g.vec(position), g.quat(rotation.as_quat(canonical=True, scalar_first=True)))
        for position, rotation in solution.estimate[:2]
    )
    position_residual, angle_residual = np.sqrt((solution.residuals**2).mean(0).reshape(2, 3).sum(1)).tolist()
    position_error, angle_error = np.linalg.norm(solution.standard_errors[:6].reshape(2, 3), axis=1).tolist()
    result = Calibration(
        camera, tag, position_residual, angle_residual, position_error, angle_error, solution.estimate.scale
    )
    _check_fit(result, solution, mount)
    return result


def _find_invalid_poses(rows: np.ndarray) -> list[tuple[slice, np.ndarray, str]]:
    """For each check of (poses, 7) `rows`, return its columns, the mask of failing rows and the reason."""
    distances, norms = np.hypot.reduce(rows[:, :3], axis=1), np.hypot.reduce(rows[:, 3:], axis=1)
    return [
        (slice(3), ~(distances < MAX_DISTANCE), f"is not within {MAX_DISTANCE:g} m; positions are in metres"),
        (slice(3, 7), ~(abs(norms - 1) < 0.02), "is not a unit quaternion"),
    ]


def _convert_poses(poses: Sequence[Pose], part: str) -> Transform:
    for number, (position, quat) in enumerate(poses, 1):
        if (len(position), len(quat)) != (3, 4):
            raise ValueError(f"pair {number}: the {part}'s pose must be a position of 3 numbers and a quaternion of 4")
    rows = np.array([[*position, *quat] for position, quat in poses], float)
    for columns, is_invalid, reason in _find_invalid_poses(rows):
        if is_invalid.any():
            index = is_invalid.argmax()
            raise ValueError(f"pair {index + 1}: the {part}'s {rows[index, columns].tolist()} {reason}")
    return Transform(rows[:, :3], Rotation.from_quat(rows[:, 3:], scalar_first=True))


def _check_motion(rotations: np.ndarray) -> None:
    """Reject rotations that share an axis: the camera's offset along it would be unobservable."""
    deviations = (rotations - rotations.mean(0)).reshape(-1, 3) / math.sqrt(len(rotations))
    largest, _, smallest = np.linalg.svd(deviations, compute_uv=False)
    if smallest < MIN_ROTATION:
        cause = "hardly rotates" if largest < 2 * MIN_ROTATION else "rotates about one axis only"
        raise ValueError(
            f"these motions cannot determine the camera's pose: the hand {cause} ({math.degrees(smallest):.1f}° about "
            f"any second axis, where {math.degrees(MIN_ROTATION):.0f}° is needed); rotate it 20° or more about two axes"
        )


def _check_fit(result: Calibration, solution: Solution, mount: str) -> None:
    scale = result.tag_scale
    # An oversized tag size magnifies the position noise too, and must still be reported as a wrong size.
    if not (
        result.position_residual < MAX_POSITION_RESIDUAL * max(1, scale) and result.angle_residual < MAX_ANGLE_RESIDUAL
    ):
        raise ValueError(
            f"the pairs fit no single camera pose: the residual is {1000 * result.position_residual:.0f} mm and "
            f"{math.degrees(result.angle_residual):.1f}°, and pair {solution.worst_pair_index + 1} fits worst. Check "
            f"that the camera is on the {mount} and the tag on the {MOUNTS[mount]}, and the quaternions' order"
        )
    if solution.is_ambiguous:
        raise ValueError(
            "these motions cannot determine the camera's pose: two orientations a half turn apart fit equally well; "
            "add poses with rotations of 20° to 90° about another axis"
        )
    # With few pairs the noise estimate is itself uncertain, so the threshold is a quantile of Student's t.
    t_threshold = stdtrit(len(solution.residuals) - 2, (1 + SCALE_CONFIDENCE) / 2)
    if abs(scale - 1) > MAX_SCALE_ERROR and abs(math.log(scale)) > t_threshold * solution.standard_errors[-1]:
        raise ValueError(
            f"the tag size does not match the hand's motion: the tag's distances are {scale:.3f} times the true ones "
            f"(tolerance {MAX_SCALE_ERROR:.0%}). The size is the side of the black square, without the white border. "
            f"Measure it, or divide it by {scale:.3f}; if it is right, check the focal length and the hand's units"
        )
