"""Fits the model of hand-eye calibration: `link_pose * camera * detection = tag` for every pair.

A detection's position has an unknown scale, which is 1 if the detector was given the true tag size.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

MAX_INITIAL_PAIR_COUNT = 200
ORIENTATION_WEIGHT = 0.3  # m/rad
LOG_SCALE_PRIOR = 0.1  # standard deviation; it matters only if the tag hardly moves in the camera's frame
MIN_REDUNDANCY = 0.1  # degrees of freedom
MIN_NOISE = 1e-6  # m and rad


class Transform(NamedTuple):
    """One rigid transform, or one for each pair."""

    position: np.ndarray
    rotation: Rotation


class Estimate(NamedTuple):
    camera: Transform
    tag: Transform
    scale: float


class Solution(NamedTuple):
    estimate: Estimate
    residuals: np.ndarray
    """(pairs, 6): position and rotation vector, in the camera's frame."""
    standard_errors: np.ndarray
    """Of the camera's position (3) and rotation (3), the tag's (6), and the logarithm of the scale."""
    worst_pair_index: int
    is_ambiguous: bool
    """Whether a camera orientation far from the estimate fits about as well."""


def solve_hand_eye(links: Transform, detections: Transform) -> Solution:
    """`links` maps the frame that carries the camera to the frame that carries the tag."""
    initial, is_ambiguous = _find_initial_estimate(links, detections)

    def compute_weighted_residuals(parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        estimate = _perturb_estimate(initial, parameters)
        residuals = _compute_residuals(estimate, links, detections) / noise
        return np.append(residuals, math.log(estimate.scale) / LOG_SCALE_PRIOR)

    # A tag's distance and tilt are far noisier than its bearing, so each component is weighted by its own variance.
    parameters, noise = np.zeros(13), np.repeat([0.001, 0.01], 3)
    for _ in range(3):
        fit = least_squares(compute_weighted_residuals, parameters, args=(noise,), max_nfev=30)
        parameters, estimate = fit.x, _perturb_estimate(initial, fit.x)
        residuals = _compute_residuals(estimate, links, detections)
        # The fit absorbs the noise of a residual in proportion to its leverage, and most of it with few pairs.
        leverage = (fit.jac * np.linalg.pinv(fit.jac).T).sum(1)[:-1].reshape(residuals.shape)
        variance = ((residuals**2).sum(0) / np.maximum((1 - leverage).sum(0), MIN_REDUNDANCY)).reshape(2, 3)
        noise = np.sqrt(variance + 0.1 * variance.mean(1, keepdims=True) + MIN_NOISE**2).ravel()
    variance_factor = max(1.0, np.sum(fit.fun[:-1] ** 2) / (residuals.size - len(parameters)))
    standard_errors = math.sqrt(variance_factor) * np.linalg.norm(np.linalg.pinv(fit.jac), axis=1)
    worst_pair_index = int(np.linalg.norm(residuals / noise, axis=1).argmax())
    return Solution(estimate, residuals, standard_errors, worst_pair_index, is_ambiguous)


def _perturb_estimate(estimate: Estimate, parameters: np.ndarray) -> Estimate:
    camera, tag = (
        Transform(transform.position + translation, transform.rotation * Rotation.from_rotvec(rotation_vector))
        for transform, (translation, rotation_vector) in zip(
            estimate[:2], parameters[:12].reshape(2, 2, 3), strict=True
        )
    )
    return Estimate(camera, tag, estimate.scale * math.exp(parameters[12]))


def _compute_residuals(estimate: Estimate, links: Transform, detections: Transform) -> np.ndarray:
    camera, tag, scale = estimate
    to_camera = (links.rotation * camera.rotation).inv()
    positions = scale * to_camera.apply(tag.position - links.position - links.rotation.apply(camera.position))
    rotations = to_camera * tag.rotation * detections.rotation.inv()
    return np.column_stack([positions - detections.position, rotations.as_rotvec()])


def _find_initial_estimate(links: Transform, detections: Transform) -> tuple[Estimate, bool]:
    """Return the best closed-form estimate, and whether a distant one fits about as well."""
    indices = np.random.default_rng(0).permutation(len(links.position))[:MAX_INITIAL_PAIR_COUNT]
    links, detections = (Transform(each.position[indices], each.rotation[indices]) for each in (links, detections))
    candidates = [_complete_estimate(each, links, detections) for each in _list_camera_rotations(links, detections)]
    best_cost, best = min(candidates, key=lambda candidate: candidate[0])
    is_ambiguous = any(
        cost < 1.5 * best_cost + MIN_NOISE and (other.camera.rotation * best.camera.rotation.inv()).magnitude() > 2.5
        for cost, other in candidates
    )
    return best, is_ambiguous


def _list_camera_rotations(links: Transform, detections: Transform) -> list[Rotation]:
    """Return candidates for the camera's rotation.

    `link @ camera @ detection` is the same matrix for all pairs, so the camera's matrix is a leading singular vector
    of the mean of those linear maps. Half turns make up to three singular values equal, and the rotations alone then
    have up to four solutions. Projecting evenly spread rotations onto the leading subspaces finds each of them.
    """
    linear_map = np.einsum("nij,nkl->iljk", links.rotation.as_matrix(), detections.rotation.as_matrix())
    basis = np.linalg.svd(linear_map.reshape(9, 9))[2]
    seeds = Rotation.create_group("O").as_matrix().reshape(-1, 9)
    projections = np.concatenate([seeds @ basis[:rank].T @ basis[:rank] for rank in (1, 2, 3)])
    left, _, right = np.linalg.svd(projections.reshape(-1, 3, 3))
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    return [Rotation.from_matrix(matrix) for matrix in left @ right]


def _complete_estimate(camera_rotation: Rotation, links: Transform, detections: Transform) -> tuple[float, Estimate]:
    """Solve for the other unknowns, in which the model is linear. Return the fit's cost in metres, and the estimate."""
    tag_rotations = links.rotation * camera_rotation * detections.rotation
    tag_rotation = tag_rotations.mean()
    offsets = (links.rotation * camera_rotation).apply(detections.position).ravel()
    design = np.column_stack([links.rotation.as_matrix().reshape(-1, 3), np.tile(-np.eye(3), (len(tag_rotations), 1))])
    # Solving for the correction keeps the scale at 1 where it is unobservable. A negative one mimics a half turn.
    targets = -links.position.ravel() - offsets
    correction = np.linalg.lstsq(np.column_stack([design, offsets]), targets, rcond=1e-4)[0][-1]
    inverse_scale = float(np.clip(1 + correction, 0.01, 100))
    targets = -links.position.ravel() - inverse_scale * offsets
    positions = np.linalg.lstsq(design, targets, rcond=None)[0]
    position_cost = np.linalg.norm(design @ positions - targets)
    angle_cost = np.linalg.norm((tag_rotations * tag_rotation.inv()).magnitude())
    cost = math.hypot(position_cost, ORIENTATION_WEIGHT * angle_cost) / math.sqrt(len(tag_rotations))
    camera, tag = Transform(positions[:3], camera_rotation), Transform(positions[3:], tag_rotation)
    return cost, Estimate(camera, tag, 1 / inverse_scale)
