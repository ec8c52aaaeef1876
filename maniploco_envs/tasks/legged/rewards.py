"""Adapts reward weights, which are given for the Go1 with the WidowX, to another robot.

The terms are in `tasks/wholebody/rewards.py` and `tasks/jobs/rewards.py`.
"""

import math
from collections.abc import Mapping

from ...core.rewards import LOCOMOTION, MANIPULATION, RewardTerm
from ...robots.legged import Quadruped


def scale_reward_terms(terms: Mapping[str, RewardTerm], quadruped: Quadruped) -> dict[str, RewardTerm]:
    """Return `terms`, with each cost of a power or a length divided by its typical size on this robot."""
    scale = quadruped.scale
    divisors = {
        "arm_power": scale.arm_mass * scale.arm_length,
        "leg_power": scale.mass * math.sqrt(scale.height),
        "swing": scale.height**2,
        "clearance": scale.height**2,
        "short_stance": scale.height**2,
        "narrow_stance": scale.height**2,
    }
    scaled = {name: term._replace(weight=term.weight / divisors.get(name, 1.0)) for name, term in terms.items()}
    if quadruped.arm.links:
        return scaled
    return {
        name: term._replace(stream=LOCOMOTION)
        for name, term in scaled.items()
        if term.stream != MANIPULATION or name == "overspeed"
    }
