"""A scripted controller for HuskyTransport. It has no state, so it can label any observation for imitation."""

import numpy as np

from ...core.fields import build_record_dtype
from ...robots.husky import HUSKY_UR5
from ..husky.observations import FIELDS as STATE_FIELDS
from ..husky.scripted import compute_arm_action, compute_parking_action
from .observations import FIELDS, TRANSPORT

CLEAR_HEIGHT = 0.23  # m over a desk, above the tallest object
CARRY_REACH = 0.85  # m ahead of the base
CARRY_YAW_RATE = 0.55  # rad/s; in MuJoCo, a held object creeps outward in a faster turn
MAX_CARRY_OFFSET = 0.025  # m horizontally, which limits the hand to 0.15 m/s


def _compute_ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return np.clip((values - zero) / (one - zero), 0, 1)


def scripted_action(observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the action for one observation or a batch. The phases are pick, lift, turn, park, lower and release."""
    state = np.ascontiguousarray(observation["state"]).view(build_record_dtype(STATE_FIELDS))[..., 0]
    transport = np.ascontiguousarray(observation[TRANSPORT]).view(build_record_dtype(FIELDS))[..., 0]
    to_mark, hand = transport["mark_from_object"], state["gripper_in_base"]
    mark_distance, height = np.hypot(to_mark[..., 0], to_mark[..., 1]), -to_mark[..., 2]  # both desks are equally high
    is_closing = state["gripper_closing"][..., 0] > 0
    is_held = state["finger_contact"].all(-1) & is_closing
    is_placed = (mark_distance < 0.04) & (height < np.where(is_closing, 0.006, 0.02))

    # Pick. The hand descends along a funnel, which keeps it over the other objects until it is aligned.
    pick_offset = state["object_in_base"] - hand
    misalignment = np.hypot(pick_offset[..., 0], pick_offset[..., 1])
    should_close = (
        is_closing & (state["gripper_gap"][..., 0] > 0.02) & (misalignment < 0.04) & (pick_offset[..., 2] > -0.04)
    ) | ((misalignment < 0.02) & (pick_offset[..., 2] > -0.012))
    hover_height = CLEAR_HEIGHT - transport["object_height"][..., 0] / 2
    pick_offset[..., 2] += 0.003 + hover_height * _compute_ramp(misalignment, 0.012, 0.05)
    pick_base = compute_parking_action(state["object_in_base"]) * ~should_close[..., None]

    # Carry. The base waits until the object is above the others, and turns toward the mark before it drives.
    near_weight = _compute_ramp(mark_distance, 0.6, 0.3)[..., None]
    clearance_weight = np.maximum(_compute_ramp(height, 0.14, 0.2)[..., None], near_weight)
    to_carry_pose = np.array([CARRY_REACH, HUSKY_UR5.stand_off[1], 0.0]) - hand
    carry_offset = clearance_weight * (near_weight * to_mark + (1 - near_weight) * to_carry_pose)
    carry_offset[..., 2] = CLEAR_HEIGHT * _compute_ramp(mark_distance, 0.015, 0.25) - height - 0.002
    bearing = np.arctan2(transport["mark_in_base"][..., 1] - HUSKY_UR5.stand_off[1], transport["mark_in_base"][..., 0])
    heading_weight = _compute_ramp(np.abs(bearing), 0.3, 0.1)[..., None]
    turn = np.stack([np.zeros_like(bearing), np.sign(bearing)], axis=-1)
    mark = np.maximum(transport["mark_in_base"], (0.5, -np.inf, -np.inf))
    carry_base = clearance_weight * (heading_weight * compute_parking_action(mark) + (1 - heading_weight) * turn)

    carry_base[..., 1] = carry_base[..., 1].clip(-CARRY_YAW_RATE, CARRY_YAW_RATE)
    carry_offset[..., :2] = carry_offset[..., :2].clip(-MAX_CARRY_OFFSET, MAX_CARRY_OFFSET)

    offset = np.where(is_held[..., None], carry_offset, pick_offset) * ~is_placed[..., None]
    base = np.where(is_held[..., None], carry_base, pick_base) * ~is_placed[..., None]
    return {
        "arm": compute_arm_action(offset),
        "base": base.astype(np.float32),
        "gripper": ((is_held | should_close) & ~is_placed).astype(np.int64),
    }
