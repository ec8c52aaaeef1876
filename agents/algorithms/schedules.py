"""Hyperparameter schedules as plain values, so that config files and checkpoints can hold them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from maniploco_envs import validation

SAMPLE_COUNT = 201

Schedule = Callable[[float], float]
"""As in SB3: its argument falls from 1 to 0 during training."""
ScheduleLike = float | list[float] | Schedule


def build_schedule(name: str, value: Any, maximum: float = np.inf) -> Schedule:
    """Return the schedule for a constant, a function, or a list of values that are evenly spaced over training."""
    if callable(value):
        return value
    values = [
        validation.check_number(name, each, 0, maximum) for each in (isinstance(value, list) and value) or [value]
    ]
    return lambda remaining: float(np.interp(1 - remaining, np.linspace(0, 1, len(values)), values))


def tabulate_schedule(value: ScheduleLike) -> float | list[float]:
    """Return `value` in a form that JSON can store. A function is sampled."""
    return [float(value(remaining)) for remaining in np.linspace(1, 0, SAMPLE_COUNT)] if callable(value) else value
