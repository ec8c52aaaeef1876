"""The trot's phase, which the observation, the gait rewards and the optional controller all read."""

import math

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.legged_params import DT

SWING_FRACTION = 0.42  # of a cycle
PHASE_OFFSETS = (0.0, 0.5, 0.5, 0.0)  # diagonal feet move together
FADE_IN_RATE = 0.25  # change of `walking` per step
FADE_OUT_RATE = 0.05

GAIT_CLOCK = np.dtype([("phase", "f8"), ("walking", "f8")])
"""`phase` is in cycles. `walking` fades between 0 (standing) and 1."""


@compiled
def reset_gait_clock(clock: Record) -> None:
    clock.phase = clock.walking = 0.0


@compiled
def update_gait_clock(clock: Record, should_step: bool, frequency: float) -> None:
    clock.walking = g.clamp(clock.walking + (FADE_IN_RATE if should_step else -FADE_OUT_RATE), 0.0, 1.0)
    clock.phase = (clock.phase + frequency * DT) % 1.0


@compiled
def compute_swing_progress(clock: Record, leg: int, phase_lead: float) -> float:
    """Return 0 at the leg's lift-off, 1 at its touchdown, and more than 1 during its stance."""
    return (clock.phase + PHASE_OFFSETS[leg] + phase_lead) % 1.0 / SWING_FRACTION


@compiled
def compute_foot_lift(clock: Record, leg: int, phase_lead: float) -> float:
    """Return the foot's reference height, as a fraction of the swing height."""
    progress = compute_swing_progress(clock, leg, phase_lead)
    return clock.walking * math.sin(math.pi * progress) if progress < 1 else 0.0
