"""The reward of HuskyTransport: HuskyPick's potentials until the object is lifted, and then those of carrying it."""

import numpy as np

from ...core.rewards import LOCOMOTION, MANIPULATION, RewardTerm, Signals, compute_inverse_distance_reward
from ..husky.rewards import SHAPED as PICK

PICK_MAXIMA = {"reach": 1.0, "descend": 0.5, "close": 1.0, "grip": 1.0, "lift": 1.0, "park": 1.0}
CARRY_HEIGHT = 0.22  # m, which clears the tallest object
MAX_DRIVE_COST = 8.0  # keeps that potential positive, so that lifting the object never lowers it


def _hold_after_pick(term: RewardTerm, maximum: float) -> RewardTerm:
    return term._replace(function=lambda s: np.where(s.has_picked, maximum, term.function(s)))


def _compute_driving_potential(s: Signals) -> np.ndarray:
    distance = np.hypot(*s.mark_offset.T)
    cost = distance + np.maximum(np.abs(s.mark_bearing) - 0.2, 0)
    return s.has_picked * (MAX_DRIVE_COST - cost + compute_inverse_distance_reward(distance, 0.1))


def _compute_carrying_potential(s: Signals) -> np.ndarray:
    """Rewards a high object far from the mark, and a low one over it."""
    height_error = np.abs(s.height_over_mark - np.clip(2 * (s.mark_distance - 0.03), 0, CARRY_HEIGHT))
    distance = np.hypot(s.mark_distance, s.height_over_mark)
    return s.has_picked * (1 - 2 * height_error + compute_inverse_distance_reward(distance, 0.05))


SHAPED = {
    **{name: _hold_after_pick(PICK[name], maximum) for name, maximum in PICK_MAXIMA.items()},
    "drive": RewardTerm(LOCOMOTION, 1.0, _compute_driving_potential, is_potential_based=True),
    "carry": RewardTerm(MANIPULATION, 4.0, _compute_carrying_potential, is_potential_based=True),
    "release": RewardTerm(MANIPULATION, 3.0, lambda s: s.placed_steps > 0, is_potential_based=True),
    "success": PICK["success"]._replace(weight=15.0),
    "toppling": RewardTerm(MANIPULATION, -1.0, lambda s: s.other_toppled * (2 + 0.006 * s.steps_left)),
    **{name: PICK[name] for name in ("arm_action_change", "arm_failure", "base_action_change", "base_failure")},
}
