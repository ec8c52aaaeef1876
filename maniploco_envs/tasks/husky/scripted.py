"""A scripted picking controller: proof that the task can be done, and a source of demonstrations."""

import numpy as np

from ...core.fields import build_record_dtype
from ...math import geometry as g
from ...robots.husky import HUSKY_UR5
from .observations import FIELDS
from .params import DT

HOVER_HEIGHT = 0.135  # m above the object's centre


def compute_parking_action(point: np.ndarray) -> np.ndarray:
    """Return the base's action that brings `point` (..., 3), in the base's frame, to the stand-off position."""
    forward_offset, lateral_offset = np.moveaxis(point[..., :2] - HUSKY_UR5.stand_off, -1, 0)
    speed = np.minimum(1.5 * forward_offset, 0.9 * np.sqrt(np.abs(forward_offset)))
    return np.stack([speed, 2 * lateral_offset / (forward_offset + 1)], axis=-1).clip(-1, 1)


def compute_arm_action(offset: np.ndarray) -> np.ndarray:
    """Return the arm's action that moves the hand toward `offset` (..., 3), in the base's frame."""
    to_gripper = np.array([g.quat_rotate_inverse(HUSKY_UR5.hand_down, g.vec(axis)) for axis in np.eye(3)])
    return (0.6 * offset @ to_gripper / (HUSKY_UR5.hand_speed * DT)).clip(-1, 1).astype(np.float32)


def scripted_action(observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the action for one observation or a batch. The phases are park, hover, descend, close and lift."""
    state = np.ascontiguousarray(observation["state"]).view(build_record_dtype(FIELDS))[..., 0]
    forward_offset = state["object_in_base"][..., 0] - np.float64(HUSKY_UR5.stand_off[0])
    gripping = state["finger_contact"].all(-1)
    offset = state["object_in_base"] - state["gripper_in_base"]
    is_aligned = (np.hypot(offset[..., 0], offset[..., 1]) < 0.016) & (np.abs(forward_offset) < 0.03)
    closing = (state["gripper_closing"][..., 0] > 0) & (state["gripper_gap"][..., 0] > 0.02)
    closing |= is_aligned & (np.abs(offset[..., 2]) < 0.008)
    offset[..., 2] += np.where(is_aligned | closing, 0.003, HOVER_HEIGHT)
    offset[gripping] = (0.0, 0.0, 0.03)
    return {
        "arm": compute_arm_action(offset),
        "base": (compute_parking_action(state["object_in_base"]) * ~closing[..., None]).astype(np.float32),
        "gripper": closing.astype(np.int64),
    }
