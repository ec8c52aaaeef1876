"""Corrupts the foot contact sensors, as drifting force sensors with a fixed threshold do."""

from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, compiled
from ...robots.legged import FOOT_COUNT

HEALTHY, STUCK_AT_ZERO, STUCK_AT_ONE, DELAYED, FLICKERING = range(5)
COMMON_FAULT_PROBABILITY = 0.5  # that all feet have one fault, as a wrong threshold causes
MAX_DELAY_STEPS = 5
FLIP_PROBABILITY_RANGE = (0.05, 0.3)

CONTACT_FAULTS = np.dtype(
    [
        ("mode", "i8", FOOT_COUNT),
        ("delay_steps", "i8", FOOT_COUNT),
        ("flip_probability", "f8", FOOT_COUNT),
        ("history", "i8", FOOT_COUNT),  # bit n is the true contact of n steps ago
    ]
)


@compiled
def sample_contact_faults(faults: Record, episode_fraction: float, rng_state: Any) -> None:
    """Sample each foot's fault for an episode. With `episode_fraction` 0, `rng_state` does not advance."""
    g.fill(faults.mode, HEALTHY)
    if episode_fraction == 0 or not random.sample_bernoulli(rng_state, episode_fraction):
        return
    is_common = random.sample_bernoulli(rng_state, COMMON_FAULT_PROBABILITY)
    first_faulty_foot = int(random.sample_uniform(rng_state, 0, FOOT_COUNT))
    common_mode = int(random.sample_uniform(rng_state, STUCK_AT_ZERO, FLICKERING + 1))
    for foot in range(FOOT_COUNT):
        own_mode = int(random.sample_uniform(rng_state, HEALTHY, FLICKERING + 1))
        faults.mode[foot] = common_mode if is_common or foot == first_faulty_foot else own_mode
        faults.delay_steps[foot] = int(random.sample_uniform(rng_state, 1, MAX_DELAY_STEPS + 1))
        faults.flip_probability[foot] = random.sample_range(rng_state, FLIP_PROBABILITY_RANGE)
        faults.history[foot] = 0


@compiled
def apply_contact_faults(foot_contact: np.ndarray, faults: Record, rng_state: Any) -> None:
    """Replace the true values in `foot_contact` with the sensors' readings. Call it once per control step."""
    for foot in range(FOOT_COUNT):
        mode = faults.mode[foot]
        if mode in (STUCK_AT_ZERO, STUCK_AT_ONE):
            foot_contact[foot] = mode == STUCK_AT_ONE
        elif mode == DELAYED:
            faults.history[foot] = (faults.history[foot] % 2**MAX_DELAY_STEPS) * 2 + int(foot_contact[foot])
            foot_contact[foot] = (faults.history[foot] >> faults.delay_steps[foot]) & 1
        elif mode == FLICKERING and random.sample_bernoulli(rng_state, faults.flip_probability[foot]):
            foot_contact[foot] = 1 - foot_contact[foot]
