"""The reward of every job. `s` holds the job's signals and the tracking task's.

It rewards progress. `alive` and the floor offset the per-step costs, so early failure does not increase the return.
Over a full episode they sum to a fifth of the success reward, so delaying success does not increase it either.
"""

from ...core.rewards import LOCOMOTION, MANIPULATION, RewardFloor, RewardTerm, compute_inverse_distance_reward
from ..wholebody.rewards import SHAPED as TRACKING

RUNNING_COSTS = ("arm_action_change", "overspeed", "swing", "foot_slip", "tilt", "leg_action_change", "bad_contact")

SHAPED = {
    "reach": RewardTerm(
        MANIPULATION,
        4.0,
        lambda s: compute_inverse_distance_reward(s.hand_distance, 0.08) - s.hand_distance / 2,
        is_potential_based=True,
    ),
    "progress": RewardTerm(MANIPULATION, 10.0, lambda s: s.progress, is_potential_based=True),
    "success": RewardTerm(MANIPULATION, 10.0, lambda s: s.is_success),
    "failure": RewardTerm(MANIPULATION, -10.0, lambda s: s.failed * (1 - s.fallen)),
    "approach": RewardTerm(LOCOMOTION, -3.0, lambda s: s.parking_distance, is_potential_based=True),
    "fall": RewardTerm(LOCOMOTION, -10.0, lambda s: s.fallen),
    "alive": RewardTerm(LOCOMOTION, 0.002, lambda s: 1.0),
    **{name: TRACKING[name]._replace(weight=TRACKING[name].weight / 200) for name in RUNNING_COSTS},
}
FLOOR = RewardFloor(("alive", *RUNNING_COSTS), threshold=0.0005)
