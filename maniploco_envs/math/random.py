"""One SplitMix64 generator per environment, so that its samples do not depend on other environments.

A `rng_state` is any one-element uint64 array.
"""

import math
from typing import Any

import numpy as np

from .compiled import compiled
from .geometry import Quat, clamp

INCREMENT = 0x9E3779B97F4A7C15


@compiled
def next_bits(rng_state: Any) -> np.uint64:
    rng_state[0] += np.uint64(INCREMENT)
    return mix_bits(rng_state[0])


@compiled
def hash_to_fraction(key: np.uint64) -> float:
    """Return a number in [0, 1) that is uniformly distributed over keys."""
    return float(mix_bits(key * np.uint64(INCREMENT)) >> np.uint64(11)) * 2.0**-53


@compiled
def mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def sample_uniform(rng_state: Any, low: float, high: float) -> float:
    return low + (high - low) * float(next_bits(rng_state) >> np.uint64(11)) * 2.0**-53


@compiled
def sample_range(rng_state: Any, interval: Any, extremes: float = 0.0) -> float:
    """Sample `interval` uniformly, except that the fraction `extremes` of samples equals one of its bounds."""
    fraction = clamp(0.5 + sample_uniform(rng_state, -0.5, 0.5) / (1.0 - extremes), 0.0, 1.0)
    return interval[0] + fraction * (interval[1] - interval[0])


@compiled
def sample_symmetric(rng_state: Any, half_width: float) -> float:
    return sample_uniform(rng_state, -half_width, half_width)


@compiled
def sample_bernoulli(rng_state: Any, probability: float) -> bool:
    return sample_uniform(rng_state, 0.0, 1.0) < probability


@compiled
def sample_rotation(rng_state: Any) -> Quat:
    """Sample SO(3) uniformly, by Shoemake's method."""
    fraction = sample_uniform(rng_state, 0.0, 1.0)
    first, second = sample_symmetric(rng_state, math.pi), sample_symmetric(rng_state, math.pi)
    a, b = math.sqrt(1.0 - fraction), math.sqrt(fraction)
    return (a * math.sin(first), a * math.cos(first), b * math.sin(second), b * math.cos(second))


@compiled
def spawn_rng_states(parents: np.ndarray, children: np.ndarray, env_ids: np.ndarray) -> None:
    """Start a new child stream for each of `env_ids`, so that an episode does not depend on the last one's length."""
    for env_index in env_ids:
        children[env_index, 0] = next_bits(parents[env_index])
