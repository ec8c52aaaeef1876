"""Estimates over seeds, with 95% confidence intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

BOOTSTRAP_RESAMPLES = 10_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def compute_half_interval(values: np.ndarray) -> Any:
    """Return the half-width of the 95% t-interval over the first axis, or NaN for one seed."""
    seed_count = len(values)
    return (
        stats.t.ppf(0.975, seed_count - 1) * stats.sem(values) if seed_count > 1 else np.full(values.shape[1:], np.nan)
    )


def estimate_interquartile_mean(values: Sequence[float]) -> Estimate:
    """Return the mean without the lowest and the highest `len(values) // 4`, with its percentile bootstrap interval.

    The result does not depend on the order of `values`.
    """
    samples = np.sort(values)
    resamples = np.random.default_rng(0).choice(samples, (BOOTSTRAP_RESAMPLES, len(samples)))
    low, high = np.percentile(stats.trim_mean(resamples, 0.25, axis=1), (2.5, 97.5))
    return Estimate(float(stats.trim_mean(samples, 0.25)), float(low), float(high))
