"""The user's terms that draw random numbers: commands, and events that randomize a new episode."""

import operator
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from .. import validation
from ..math.compiled import Records
from .spaces import check_array
from .task import Task
from .terms import CommandTerm, EventFunction, ObservationTerm, check_term_shape

EXTERNAL = -1  # in place of the steps until the next draw, for a command that the user has set


def create_generator(task: Task, env_index: int, name: str) -> np.random.Generator:
    """Return a generator for the term `name`. It follows from the episode's seed, and leaves the task's draws alone."""
    return np.random.default_rng([int(task.rng_states[env_index, 0]), zlib.crc32(name.encode())])


def apply_events(events: Mapping[str, EventFunction], task: Task, setups: Records, env_ids: np.ndarray) -> None:
    for name, function in events.items():
        for env_index in env_ids.tolist():
            function(setups[env_index], create_generator(task, env_index, name))
            if not np.isfinite(structured_to_unstructured(setups[env_index : env_index + 1])).all():
                raise ValueError(f"the event term {name!r} wrote a value that is not finite")


class CommandManager:
    """Holds each command term's values, which are a signal and an observation key of its name."""

    def __init__(self, task: Task, terms: Mapping[str, CommandTerm]) -> None:
        self._task = task
        self._terms = terms
        self._values = {name: np.zeros((task.num_envs, term.width)) for name, term in terms.items()}
        self._steps_left = {name: np.zeros(task.num_envs, int) for name in terms}
        self._seeds = {name: np.zeros(task.num_envs, np.int64) for name in terms}
        for name in terms.keys() & vars(task.signals).keys():
            raise ValueError(f"the command term {name!r} has the name of one of the task's signals")
        vars(task.signals).update(self._values)

    @property
    def observation_terms(self) -> dict[str, ObservationTerm]:
        return {
            name: ObservationTerm(operator.attrgetter(name), term.width, term.bound)
            for name, term in self._terms.items()
        }

    def reset(self, env_ids: np.ndarray) -> None:
        for name in self._terms:
            for env_index in env_ids.tolist():
                self._sample(name, env_index, create_generator(self._task, env_index, name))

    def advance(self) -> None:
        """Count one step, and draw the commands whose period has passed."""
        for name, steps_left in self._steps_left.items():
            steps_left -= steps_left > 0
            for env_index in np.flatnonzero(steps_left == 0).tolist():
                self._sample(name, env_index, np.random.default_rng(self._seeds[name][env_index]))

    def set_command(self, name: str, values: Any) -> None:
        """Hold the command at `values` until each environment's next reset."""
        current = self._values[validation.check_choice("command term", name, self._terms)]
        array = check_array(
            values, current.shape if np.ndim(values) == 2 else current.shape[1:], f"the command {name!r}"
        )
        if not np.isfinite(array).all():
            raise ValueError(f"the command {name!r} must be finite, not {values!r}")
        current[:] = array
        self._steps_left[name][:] = EXTERNAL

    def list_arrays(self) -> list[np.ndarray]:
        """Return every array that later steps depend on."""
        return [array for table in (self._values, self._steps_left, self._seeds) for array in table.values()]

    def _sample(self, name: str, env_index: int, generator: np.random.Generator) -> None:
        term = self._terms[name]
        shapes: list[tuple[int, ...]] = [(term.width,), ()] if term.width == 1 else [(term.width,)]
        self._values[name][env_index] = check_term_shape("command", name, term.sample(generator), shapes)
        self._steps_left[name][env_index] = max(1, round(term.period * self._task.scene.control_rate))
        self._seeds[name][env_index] = generator.integers(2**63)
