"""The termination conditions of the jobs. Each job's `judge` defines its success and its failures."""

from typing import Any

import numpy as np

from ...core.terms import Signals

TERMINATIONS = {"success": lambda s: s.is_success, "failure": lambda s: s.failed}


def latch_outcome(signals: Signals, success: Any, failure: Any) -> None:
    """Record the first outcome of each episode, which stays even if the caller steps on. A fall is a failure."""
    is_undecided = (signals.failed + signals.is_success) == 0
    signals.failed[:] += is_undecided & np.logical_or(failure, signals.fallen)
    signals.is_success[:] += is_undecided & success & (signals.failed == 0)
