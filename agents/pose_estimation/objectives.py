"""The training objective of each network: how a sample is drawn from the rendered images, and the loss."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from maniploco_envs.perception import belief_maps
from maniploco_envs.perception.belief_maps import CELL_CENTRES, CLASS_COUNT, NEIGHBOURS, STRIDE
from maniploco_envs.perception.cuboids import KEYPOINTS, crop_object
from maniploco_envs.perception.opencv import cv2
from maniploco_envs.robots.camera import project

from .dataset import BACKGROUND_CLASS, FRAME_SIZE, MIN_VISIBLE_FRACTION, Samples

FINDER_PATCH_SIZE = 80
BELIEF_STD = 0.6 * STRIDE
MIRRORED_KEYPOINT_IDS = [2, 3, 0, 1, 6, 7, 4, 5, 8]  # the keypoints, with the cuboid's y reversed


class Objective(NamedTuple):
    widths: tuple[int, ...]
    outputs: int
    step_fraction: float
    """Its step count, as a fraction of the keypoint network's."""
    keys: list[str]
    """The arrays of a shard that it reads."""
    sample: Callable[[Samples, np.random.Generator], tuple[np.ndarray, ...]]
    """Returns one image, followed by its labels."""
    loss: Callable[..., dict[str, torch.Tensor]]
    """Returns the loss terms for a batch of maps and labels."""


def _sample_finder_patch(data: Samples, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    index = rng.integers(len(data["frame"]))
    labels, zoom = data["spots"][index].copy(), math.exp(rng.normal(0, 0.15))
    visible_labels = labels[(labels[:, 3] > MIN_VISIBLE_FRACTION)]
    centre = rng.uniform(0, FRAME_SIZE)
    if len(visible_labels) and rng.random() < 0.75:
        centre = visible_labels[rng.integers(len(visible_labels)), :2] + rng.uniform(-0.45, 0.45, 2) * FINDER_PATCH_SIZE
    scale = np.array([zoom if rng.random() < 0.5 else -zoom, zoom])
    shift = FINDER_PATCH_SIZE / 2 - scale * centre
    patch = cv2.warpAffine(data["frame"][index], np.column_stack([np.diag(scale), shift]), (FINDER_PATCH_SIZE,) * 2)
    if rng.random() < 0.4:  # a window of a frame is padded like this
        patch[rng.integers(FINDER_PATCH_SIZE - 15, FINDER_PATCH_SIZE) :] = 0
        patch[:, rng.integers(FINDER_PATCH_SIZE - 15, FINDER_PATCH_SIZE) :] = 0
    labels[:, :2], labels[:, 2] = labels[:, :2] * scale + shift, labels[:, 2] * zoom
    return patch, labels.astype(np.float32)


def _compute_finder_loss(maps: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    x, y, radius, visible = labels[..., None, None].unbind(2)
    cells = torch.arange(maps.shape[-1]) * STRIDE + (STRIDE - 1) / 2
    offset_x, offset_y = x - cells, y - cells[:, None]
    gaussian = (-(offset_x**2 + offset_y**2) / (2 * (0.25 * radius).clamp(min=0.6 * STRIDE) ** 2)).clamp(min=-30).exp()
    target, logits = gaussian * (visible > MIN_VISIBLE_FRACTION), maps[:, :CLASS_COUNT]
    # Down-weight the many easy background cells, and objects that are almost fully occluded.
    weight = (logits.sigmoid() - target) ** 2 * (1 - (gaussian - target) * (visible > 0))
    area = (0.25 * radius / (0.6 * STRIDE)).clamp(min=1) ** 2
    weight = weight / (1 + (area - 1) * (target > 0.02))  # a large object must not outweigh a small one
    belief = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    predicted_x, predicted_y, log_radius = maps[:, CLASS_COUNT:, None].unbind(1)
    box_error = (
        (predicted_x - offset_x / radius).abs()
        + (predicted_y - offset_y / radius).abs()
        + 2 * (log_radius - radius.log()).abs()
    )
    return {
        "belief": (weight * belief).sum() / len(maps),
        "box": 0.25 * (box_error * target * (target > 0.2) / area).sum() / len(maps),
    }


def _sample_keypoint_crop(data: Samples, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Sample a crop whose centring error is similar to the finder's, or to a first refinement pass's."""
    index = rng.integers(len(data["patch"]))
    keypoints, radius = data["keypoints"][index], data["radius"][index]
    error = rng.normal(0, 0.14 if rng.random() < 0.5 else 0.07, 4)
    noisy_pos = (keypoints[0, -1] + radius * error[:3]) * math.exp(error[3])
    view, intrinsics, rotation = crop_object(data["patch"][index], data["intrinsics"][index], noisy_pos, radius)
    pixels = project(intrinsics, keypoints @ rotation)
    if rng.random() < 0.5:
        view, pixels = cv2.flip(view, 1), pixels[:, MIRRORED_KEYPOINT_IDS] * (-1, 1) + (len(view) - 1, 0)
    if rng.random() < 0.2:
        view = cv2.GaussianBlur(view, (3, 3), rng.uniform(0.4, 1.0))
    return view, pixels.astype(np.float32), data["number"][index]


def _compute_keypoint_loss(
    maps: torch.Tensor, pixels: torch.Tensor, object_index: torch.Tensor
) -> dict[str, torch.Tensor]:
    """`pixels` holds two orderings of the keypoints; the one nearer to the prediction is the target."""
    cells, has_object = torch.from_numpy(CELL_CENTRES).float(), object_index != BACKGROUND_CLASS
    beliefs, scores = maps[has_object, : len(KEYPOINTS)].flatten(2), maps[:, len(KEYPOINTS) :].mean((2, 3))
    near_peak = torch.from_numpy(NEIGHBOURS)[beliefs.argmax(-1)]
    predicted_pixels = beliefs.masked_fill(~near_peak, -math.inf).softmax(-1) @ cells
    errors, numbering = (predicted_pixels[:, None] - pixels[has_object]).norm(dim=-1).mean(-1).min(1)
    target_pixels = pixels[has_object, numbering]
    target = (-(torch.cdist(target_pixels, cells) ** 2) / (2 * BELIEF_STD**2)).clamp(min=-30).softmax(-1)
    object_count = max(len(errors), 1)
    return {
        "belief": 0.5
        * functional.kl_div(beliefs.log_softmax(-1), target, reduction="sum")
        / len(KEYPOINTS)
        / object_count,
        "pixels": (errors + 0.5).log().sum() / object_count,  # the logarithm limits the weight of outliers
        "class": 0.5 * functional.cross_entropy(scores[:, :-1], object_index),
        "error": 0.3 * (scores[has_object, -1] - errors.detach().log()).square().sum() / object_count,
    }


OBJECTIVES = {
    "finder": Objective(
        (16, 32, 48, 64),
        belief_maps.FINDER_OUTPUTS,
        0.5,
        ["frame", "spots"],
        _sample_finder_patch,
        _compute_finder_loss,
    ),
    "keypoints": Objective(
        (32, 48, 80, 112),
        belief_maps.KEYPOINT_OUTPUTS,
        1.0,
        ["patch", "intrinsics", "keypoints", "radius", "number"],
        _sample_keypoint_crop,
        _compute_keypoint_loss,
    ),
}
