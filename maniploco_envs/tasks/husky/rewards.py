"""The two rewards of HuskyPick. `s` holds the signals listed in signals.py.

The shaped reward is potential-based, so repeating a motion accumulates no reward. In both, a failure costs more
than idling until the time limit, so early termination never increases the return.
"""

import numpy as np

from ...core.rewards import LOCOMOTION, MANIPULATION, RewardTerm, Signals, compute_inverse_distance_reward

GRASP_HEIGHT = 0.01  # m over the centre: low enough to hold a ball, and the palm clears an object 0.22 m tall


def _compute_parking_potential(s: Signals) -> np.ndarray:
    forward_offset, lateral_offset = s.base_offset.T
    distance = np.hypot(forward_offset, lateral_offset)
    return (
        compute_inverse_distance_reward(distance, 0.1) - distance + 8 * np.minimum(forward_offset + 0.02, 0)
    )  # the last term penalizes approaching the desk too closely


def _compute_descent_potential(s: Signals) -> np.ndarray:
    """Rewards a low hand only where it is over the object; elsewhere it would knock the object over."""
    height, target_height = (
        s.hand_above - GRASP_HEIGHT,
        np.clip(3 * (s.hand_offset - 0.03), 0, 0.18),
    )  # grows with the offset
    alignment = compute_inverse_distance_reward(s.hand_offset**2, 0.04**2)
    return (
        alignment * compute_inverse_distance_reward(np.abs(height), 0.025) / 2
        - 2 * np.abs(height - target_height)
        - 2 * target_height
    )


def _compute_closure_potential(s: Signals) -> np.ndarray:
    enclosure = np.exp(-((s.hand_offset / 0.045) ** 2)) * np.clip((s.object_half_height - s.hand_above) / 0.01, 0, 1)
    return np.minimum(s.closure / 0.7, 1) * (1.05 * enclosure - 0.05)


SHAPED = {
    "reach": RewardTerm(
        MANIPULATION, 2.0, lambda s: compute_inverse_distance_reward(s.hand_offset, 0.1), is_potential_based=True
    ),
    "descend": RewardTerm(MANIPULATION, 4.0, _compute_descent_potential, is_potential_based=True),
    "close": RewardTerm(MANIPULATION, 3.0, _compute_closure_potential, is_potential_based=True),
    "grip": RewardTerm(MANIPULATION, 1.0, lambda s: s.gripping, is_potential_based=True),
    "lift": RewardTerm(
        MANIPULATION, 4.0, lambda s: s.gripping * np.clip(s.lift_height / 0.14, 0, 1), is_potential_based=True
    ),
    "success": RewardTerm(MANIPULATION, 6.0, lambda s: s.is_success),
    # Given only on success: as a per-step cost, it keeps an untrained policy from touching the object.
    "gentleness": RewardTerm(
        MANIPULATION, 10.0, lambda s: s.is_success * compute_inverse_distance_reward(s.roughness, 1.0)
    ),
    "arm_action_change": RewardTerm(MANIPULATION, -0.002, lambda s: np.minimum(s.arm_action_change, 2)),
    "arm_failure": RewardTerm(
        MANIPULATION, -1.0, lambda s: np.maximum(s.arm_hit, s.object_fell) * (2 + 0.006 * s.steps_left)
    ),
    "park": RewardTerm(LOCOMOTION, 2.0, _compute_parking_potential, is_potential_based=True),
    "base_action_change": RewardTerm(LOCOMOTION, -0.001, lambda s: np.minimum(s.base_action_change, 2)),
    "base_failure": RewardTerm(LOCOMOTION, -1.0, lambda s: s.base_hit_desk * (2 + 0.006 * s.steps_left)),
}

PAPER = {
    "arm_control": RewardTerm(MANIPULATION, -0.01, lambda s: s.arm_effort + 1),  # the gripper's action is ±1
    "distance": RewardTerm(MANIPULATION, -1.0, lambda s: s.object_distance),
    "grasp": RewardTerm(MANIPULATION, 100.0, lambda s: s.is_success),
    "failure": RewardTerm(MANIPULATION, -1.0, lambda s: s.failed * s.steps_left * (s.object_distance + 1)),
    "base_control": RewardTerm(LOCOMOTION, -0.01, lambda s: s.base_effort),
}

REWARDS = {"shaped": SHAPED, "paper": PAPER}
