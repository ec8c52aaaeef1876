"""The rewards of WholeBodyTracking. `s` holds the signals listed in tasks/legged/signals.py."""

from collections.abc import Collection

import numpy as np

from ...core.rewards import LOCOMOTION, MANIPULATION, RewardFloor, RewardTerm, compute_inverse_distance_reward
from ...core.terms import Signals
from ...robots.legged import Quadruped
from ..legged.rewards import scale_reward_terms

FLOOR_THRESHOLD = 0.5
MIN_RELATIVE_HEIGHT = 0.88
MAX_JOINT_OFFSET = 2.0  # rad
PAPER_COMMAND_WEIGHT = 0.15  # for the commands that the paper lacks

SHAPED = {
    "hand_position": RewardTerm(
        MANIPULATION, 1.0, lambda s: compute_inverse_distance_reward(s.reach_position_error, 0.04)
    ),
    "hand_orientation": RewardTerm(
        MANIPULATION, 0.8, lambda s: compute_inverse_distance_reward(s.reach_orientation_error, 0.15)
    ),
    "arm_power": RewardTerm(MANIPULATION, -0.003, lambda s: s.arm_power),
    "arm_action_change": RewardTerm(MANIPULATION, -0.05, lambda s: s.arm_action_change),
    "overspeed": RewardTerm(MANIPULATION, -0.5, lambda s: s.overspeed),
    "alive": RewardTerm(LOCOMOTION, 1.0, lambda s: 1.0),
    "vx": RewardTerm(LOCOMOTION, 1.6, lambda s: compute_inverse_distance_reward(s.vx_error, 0.15)),
    "yaw_rate": RewardTerm(LOCOMOTION, 1.4, lambda s: compute_inverse_distance_reward(s.yaw_rate_error, 0.2)),
    "lateral_speed": RewardTerm(LOCOMOTION, -0.6, lambda s: s.vy_error),
    "fidget": RewardTerm(LOCOMOTION, -4.0, lambda s: s.fidget),
    "needless_steps": RewardTerm(LOCOMOTION, -1.0, lambda s: s.needless_steps),
    "swing": RewardTerm(LOCOMOTION, -40.0, lambda s: s.swing_error),
    "off_beat": RewardTerm(LOCOMOTION, -0.5, lambda s: s.off_beat),
    "foot_slip": RewardTerm(LOCOMOTION, -0.4, lambda s: s.foot_slip),
    "tilt": RewardTerm(LOCOMOTION, -0.5, lambda s: s.lean * s.lean),
    "overlean": RewardTerm(LOCOMOTION, -12.0, lambda s: np.maximum(s.lean - 0.15, 0) ** 2),
    "narrow_stance": RewardTerm(LOCOMOTION, -50.0, lambda s: s.narrowness),
    "wobble": RewardTerm(LOCOMOTION, -0.02, lambda s: s.wobble),
    "jolt": RewardTerm(LOCOMOTION, -0.004, lambda s: s.base_angular_acceleration),
    "hip_splay": RewardTerm(LOCOMOTION, -0.03, lambda s: s.hip_splay),
    "leg_power": RewardTerm(LOCOMOTION, -0.001, lambda s: s.leg_power),
    "leg_action_change": RewardTerm(LOCOMOTION, -0.25, lambda s: s.leg_action_change),
    "bad_contact": RewardTerm(LOCOMOTION, -4.0, lambda s: s.bad_contact),
    "fall": RewardTerm(LOCOMOTION, -50.0, lambda s: s.fallen),
}

PAPER = {
    "hand_pose": RewardTerm(MANIPULATION, 0.5, lambda s: np.exp(-s.ee_l1_error)),
    "arm_power": RewardTerm(MANIPULATION, -0.004, lambda s: s.arm_power),
    "vx": RewardTerm(LOCOMOTION, -0.5, lambda s: s.vx_error),
    "yaw_rate": RewardTerm(LOCOMOTION, 0.15, lambda s: np.exp(-s.yaw_rate_error)),
    "leg_power": RewardTerm(LOCOMOTION, -0.00005, lambda s: s.leg_power_squared),
    "alive": RewardTerm(LOCOMOTION, 1.0, lambda s: 0.2 + 0.5 * s.vx_command),
}


def compute_hand_potential(s: Signals) -> np.ndarray:
    """Return minus the hand's pose error, in metres.

    The orientation's part saturates. A goal that passes through an impossible orientation would otherwise draw the
    hand far from its position.
    """
    return -s.reach_position_error - 0.35 * np.tanh(s.reach_orientation_error / 1.5)


# The tracking terms of SHAPED are almost flat at large errors, where a policy with no controller starts.
FROM_SCRATCH_TERMS = {
    "hand_position_coarse": RewardTerm(MANIPULATION, 3.0, lambda s: np.exp(s.reach_position_error / -0.3)),
    "hand_orientation_coarse": RewardTerm(MANIPULATION, 1.5, lambda s: np.exp(-s.reach_orientation_error)),
    "hand_progress": RewardTerm(MANIPULATION, 120.0, compute_hand_potential, is_potential_based=True),
    "vx_coarse": RewardTerm(LOCOMOTION, 2.5, lambda s: 1 - s.vx_error),
    "yaw_rate_coarse": RewardTerm(LOCOMOTION, 1.0, lambda s: 1 - s.yaw_rate_error),
    "crouch_depth": RewardTerm(
        LOCOMOTION, -25.0, lambda s: np.maximum(MIN_RELATIVE_HEIGHT - s.relative_height, 0) ** 2
    ),
    # Unwinding a roll joint from its limit first raises the error, so the tracking terms never teach it.
    "joint_winding": RewardTerm(
        MANIPULATION, 0.0, lambda s: np.maximum(abs(s.joint_pos_offset) - MAX_JOINT_OFFSET, 0).sum(1)
    ),
}
# These also give the two reward groups' advantages a similar variance, so that neither dominates the other.
FROM_SCRATCH_WEIGHTS = {
    "hand_position": 3.0,
    "hand_orientation": 4.2,
    "arm_power": -0.0045,
    "arm_action_change": -0.075,
    "overspeed": -0.75,
    "vx": 2.0,
    "yaw_rate": 3.0,
    "needless_steps": 0.0,
    "swing": -200.0,
    "off_beat": -1.5,
    "foot_slip": -1.5,
    "tilt": -4.0,
    "overlean": -25.0,
    "narrow_stance": -100.0,
    "fall": -100.0,
}
# Each applies while its command has a range.
COMMAND_TERMS = {
    "vy": RewardTerm(LOCOMOTION, 1.2, lambda s: compute_inverse_distance_reward(s.vy_error, 0.15) - s.vy_error),
    "height": RewardTerm(LOCOMOTION, 2.0, lambda s: compute_inverse_distance_reward(s.height_error, 0.02)),
    "pitch": RewardTerm(LOCOMOTION, 1.5, lambda s: compute_inverse_distance_reward(s.pitch_error, 0.05)),
}
# On steps, a foot must be free to rise above the trot's arc, and calves brush the edges.
TERRAIN_TERMS = {
    "clearance": RewardTerm(LOCOMOTION, -200.0, lambda s: s.clearance_error),
    "short_stance": RewardTerm(LOCOMOTION, 0.0, lambda s: s.shortness),
}
TERRAIN_WEIGHTS = {"swing": 0.0, "bad_contact": -1.5, "narrow_stance": -50.0, "leg_action_change": -0.15}
TERM_NAMES = frozenset(SHAPED | PAPER | FROM_SCRATCH_TERMS | COMMAND_TERMS | TERRAIN_TERMS)


def _replace_weights(terms: dict[str, RewardTerm], weights: dict[str, float]) -> dict[str, RewardTerm]:
    return terms | {name: terms[name]._replace(weight=weight) for name, weight in weights.items()}


def build_reward(
    reward: str, controller: str, quadruped: Quadruped, optional_commands: Collection[str], is_terrain_task: bool
) -> tuple[dict[str, RewardTerm], RewardFloor | None]:
    """Return the terms and the floor for these values of the keywords. The paper's reward is used as printed."""
    command_terms = {name: COMMAND_TERMS[name] for name in optional_commands}
    if reward == "paper":
        scaled_terms = {name: term._replace(weight=PAPER_COMMAND_WEIGHT) for name, term in command_terms.items()}
        return scale_reward_terms(PAPER | scaled_terms, quadruped), None
    terms = SHAPED
    if controller == "none":
        terms = _replace_weights(FROM_SCRATCH_TERMS | SHAPED, FROM_SCRATCH_WEIGHTS)
    if is_terrain_task:
        terms = _replace_weights(terms | TERRAIN_TERMS, TERRAIN_WEIGHTS)
    if "height" in optional_commands and controller == "none":
        terms = _replace_weights(terms, {"crouch_depth": 0.0})
    terms = scale_reward_terms(terms | command_terms, quadruped)
    return terms, RewardFloor(terms.keys() - {"fall"}, FLOOR_THRESHOLD)
