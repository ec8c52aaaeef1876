"""The shipped estimator, after DOPE (Tremblay et al., 2018): belief maps of a cuboid's keypoints, then PnP.

Full-resolution maps of a whole frame are too slow on a CPU. So a finder network detects the object in a downscaled
image, and a keypoint network processes a crop of that region, which is iteratively recentred on its estimate.
"""

import math
from pathlib import Path

import numpy as np

from .. import validation
from ..math import geometry as g
from ..onnx_session import open_session
from ..robots.camera import project, resize_intrinsics
from .cuboids import CROP_SIZE, CUBOIDS, KEYPOINTS, Cuboid, crop_object
from .estimator import Detection
from .opencv import check_image, convert_to_pose, cv2

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
FINDER_DOWNSCALE = 4
STRIDE = 4  # pixels per cell of a network's output
MAX_STRIDE = 16  # pixels per cell of its deepest layer
CLASS_COUNT = len(CUBOIDS)
FINDER_OUTPUTS = CLASS_COUNT + 3  # a map for each object; then the offset to its centre, in radii, and its log radius
KEYPOINT_OUTPUTS = len(KEYPOINTS) + CLASS_COUNT + 2  # beliefs, class logits (with one for no object), log error
CELL_CENTRES = np.mgrid[:CROP_SIZE:STRIDE, :CROP_SIZE:STRIDE].T.reshape(-1, 2) + (STRIDE - 1) / 2
NEIGHBOURS = np.linalg.norm(CELL_CENTRES[:, None] - CELL_CENTRES, axis=-1) < 2.9 * STRIDE

MAX_CANDIDATE_COUNT = 3
MIN_LOGIT = -3.0
MAX_PASSES = 4
CONVERGENCE_TOLERANCE = 0.04  # a fraction of the object's distance
MIN_CONFIDENCE = 0.7
MAX_ERROR = 2.0  # pixels of the crop
UNCERTAINTY_PER_PIXEL = 0.025


class BeliefMapEstimator:
    """Runs finder.onnx and keypoints.onnx from `directory`."""

    def __init__(self, directory: Path = WEIGHTS_DIRECTORY) -> None:
        self._finder, self._keypoints = (open_session(directory / f"{name}.onnx") for name in ("finder", "keypoints"))

    def estimate(self, image: np.ndarray, intrinsics: np.ndarray, name: str) -> Detection | None:
        """Return the object's pose in the camera's frame, up to the symmetries of its shape, or None."""
        cuboid = CUBOIDS[validation.check_choice("object", name, CUBOIDS)]
        for initial_pos in self._find_candidates(check_image(image), intrinsics, cuboid):
            if detection := self._refine_candidate(image, intrinsics, cuboid, initial_pos):
                return detection
        return None

    def _find_candidates(self, image: np.ndarray, intrinsics: np.ndarray, cuboid: Cuboid) -> list[np.ndarray]:
        """Return approximate positions in the camera's frame, by decreasing belief."""
        bottom_padding, right_padding = (-side % (FINDER_DOWNSCALE * MAX_STRIDE) for side in image.shape[:2])
        padded = cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
        downscaled = cv2.resize(
            padded, None, fx=1 / FINDER_DOWNSCALE, fy=1 / FINDER_DOWNSCALE, interpolation=cv2.INTER_AREA
        )
        maps = self._finder.run(None, {"image": downscaled[None]})[0][0]
        view_intrinsics = resize_intrinsics(intrinsics, 1 / FINDER_DOWNSCALE)
        belief = maps[cuboid.class_index]
        rows, columns = np.nonzero((belief == cv2.dilate(belief, None)) & (belief > MIN_LOGIT))
        candidates = []
        for peak in np.argsort(-belief[rows, columns])[:MAX_CANDIDATE_COUNT]:
            *offset, log_radius = maps[CLASS_COUNT:, rows[peak], columns[peak]].tolist()
            radius = math.exp(g.clamp(log_radius, 0.0, 6.0))
            pixel = np.array([columns[peak], rows[peak]]) * STRIDE + (STRIDE - 1) / 2 + radius * np.array(offset)
            candidates.append(
                np.linalg.solve(view_intrinsics, [*pixel, 1.0]) * view_intrinsics[0, 0] * cuboid.radius / radius
            )
        return candidates

    def _refine_candidate(
        self, image: np.ndarray, intrinsics: np.ndarray, cuboid: Cuboid, pos: np.ndarray
    ) -> Detection | None:
        for _ in range(MAX_PASSES):
            view, view_intrinsics, view_rotation = crop_object(image, intrinsics, pos, cuboid.radius)
            maps = self._keypoints.run(None, {"image": view[None]})[0].reshape(KEYPOINT_OUTPUTS, -1)
            pixels, scores = _locate_peaks(maps[: len(KEYPOINTS)]), maps[len(KEYPOINTS) :].mean(1)
            confidence = _softmax(scores[:-1])[cuboid.class_index]
            if confidence < 0.05 or pixels.std(0).min() < 1:  # PnP rejects points that nearly coincide
                return None
            is_solved, *pose = cv2.solvePnP(cuboid.keypoints, pixels, view_intrinsics, None, flags=cv2.SOLVEPNP_SQPNP)
            if not is_solved or pose[1][2, 0] < cuboid.radius:
                return None
            rotation_vector, centre = cv2.solvePnPRefineLM(cuboid.keypoints, pixels, view_intrinsics, None, *pose)
            initial_pos, pos = pos, view_rotation @ centre.ravel()
            if pos[2] <= 0:
                return None
            if np.linalg.norm(pos - initial_pos) < CONVERGENCE_TOLERANCE * np.linalg.norm(pos) and math.hypot(
                *centre[:2, 0]
            ) < (0.1 * cuboid.radius):
                break
        rotation = cv2.Rodrigues(rotation_vector)[0]
        reprojection_error = np.linalg.norm(
            project(view_intrinsics, cuboid.keypoints @ rotation.T + centre.T) - pixels, axis=1
        ).mean()
        error = math.hypot(math.exp(scores[-1]), reprojection_error)
        if confidence < MIN_CONFIDENCE or error > MAX_ERROR:
            return None
        return Detection(
            *convert_to_pose(cv2.Rodrigues(view_rotation @ rotation)[0], pos), UNCERTAINTY_PER_PIXEL * error
        )


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _locate_peaks(beliefs: np.ndarray) -> np.ndarray:
    """Return each map's mean position around its maximum, so that a second peak does not bias it."""
    return _softmax(np.where(NEIGHBOURS[beliefs.argmax(1)], beliefs, -np.inf)) @ CELL_CENTRES
