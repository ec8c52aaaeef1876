"""Terms are functions of a task's signals. This module has what all kinds share, and terminations."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import validation

Signals = SimpleNamespace
"""A task's signals by name, each an array with one row per environment."""
TermFunction = Callable[[Signals], Any]
EventFunction = Callable[[Any, np.random.Generator], None]


class ObservationTerm(NamedTuple):
    function: TermFunction
    width: int
    bound: float


class CommandTerm(NamedTuple):
    sample: Callable[[np.random.Generator], Any]
    width: int
    period: float
    bound: float


def select_terms[Term](keyword: str, names: Sequence[str], registered: Mapping[str, Term]) -> dict[str, Term]:
    """Return the registered terms that the value of `keyword` names."""
    if not isinstance(names, list | tuple):
        raise ValueError(f"{keyword} must be a list of names, not {names!r}")
    return {name: registered[validation.check_choice(f"name in {keyword}", name, registered)] for name in names}


def check_term_shape(kind: str, name: str, value: Any, shapes: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Return `value` as an array, or raise ValueError unless it has one of `shapes`."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub" or array.shape not in shapes:
        returned = array.shape if array.dtype.kind in "fiub" else repr(value)
        raise ValueError(f"the {kind} term {name!r} must return the shape {shapes[0]}, and returned {returned}")
    return array


class TerminationManager:
    """Ends an episode when any of the task's own terms, or of the user's, is true.

    Attributes:
        functions: Each term's name and function; the user's come last.
        info_keys: One for each of the user's terms.
    """

    def __init__(self, own: Mapping[str, TermFunction], added: Mapping[str, TermFunction], num_envs: int) -> None:
        self.functions = [*own.items(), *added.items()]
        self._own = list(own.values())
        self._added = added
        self._num_envs = num_envs
        self.info_keys = [f"termination/{name}" for name in added]

    def compute(self, signals: Signals, out: np.ndarray) -> np.ndarray:
        """Return which environments terminate, and fill `out` (info_keys, num_envs)."""
        terminated = np.zeros(self._num_envs, bool)
        for function in self._own:
            np.logical_or(terminated, function(signals), out=terminated)
        for index, (name, function) in enumerate(self._added.items()):
            value = check_term_shape("termination", name, function(signals), [terminated.shape, ()])
            if value.dtype != bool and not np.isin(value, (0, 1)).all():
                raise ValueError(f"the termination term {name!r} must return booleans, and returned {value}")
            out[index] = value
            np.logical_or(terminated, value, out=terminated)
        return terminated
