"""The conditions that terminate a legged episode before its time limit."""

from ...math.compiled import Record, compiled

MAX_TILT = 0.9  # rad

TERMINATIONS = {"fall": lambda s: s.fallen}


@compiled
def has_fallen(signals: Record, params: Record) -> bool:
    return signals.tilt > MAX_TILT or signals.height < params.fallen_height
