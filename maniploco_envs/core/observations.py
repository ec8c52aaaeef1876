"""Turns a task's records into the observation's keys, in the same way in training and on a robot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..math.compiled import compiled
from .fields import HISTORY, PRIVILEGED, as_matrix, find_columns, get_bounds
from .task import Task
from .terms import ObservationTerm, check_term_shape

COPY_COUNT = 7  # the buffer, two observations that the caller holds, and a batched space's bounds and flags


def estimate_observation_bytes(task: Task, history: int) -> int:
    """Return the memory that one environment's observation takes in a vector environment."""
    record_bytes = sum(buffer.records.itemsize for buffer in task.observation_buffers)
    history_bytes = history * task.history_width * np.float32().itemsize
    return COPY_COUNT * (record_bytes + history_bytes + sum(images[0].nbytes for images in task.images.values()))


class ObservationManager:
    """Clips the task's observation to its space, and adds the history and the user's terms.

    Attributes:
        arrays: Live views by key, with one row per environment.
        failure: The index of a term that returned NaN, or -1, in an array of one value.
        space: The space of one environment.
    """

    def __init__(
        self, task: Task, history: int, privileged: bool, terms: Mapping[str, ObservationTerm] | None = None
    ) -> None:
        self._task = task
        self.terms = terms or {}
        self.failure = np.full(1, -1)
        self._buffers = [(as_matrix(records), get_bounds(fields)) for records, fields in task.observation_buffers]
        self.history = np.zeros((task.num_envs, history, task.history_width), np.float32)

        parts = {}
        for key, fields in task.observation_groups.items():
            if key != PRIVILEGED or privileged:
                records = next(each.records for each in task.observation_buffers if fields[0] in each.fields)
                parts[key] = (as_matrix(records)[:, find_columns(records.dtype, fields)], get_bounds(fields))
        if history:
            parts[HISTORY] = (self.history, np.tile(self._buffers[0][1][: task.history_width], (history, 1)))
        for name, term in self.terms.items():
            parts[name] = (
                np.zeros((task.num_envs, term.width), np.float32),
                np.full(term.width, term.bound, np.float32),
            )
        arrays = {key: values for key, (values, _) in parts.items()} | dict(task.images)
        boxes: dict[str, spaces.Space] = {key: spaces.Box(-bounds, bounds) for key, (_, bounds) in parts.items()}
        boxes |= {key: spaces.Box(0, 255, images.shape[1:], np.uint8) for key, images in task.images.items()}
        self.arrays = {key: arrays[key] for key in sorted(arrays)}
        self.space = spaces.Dict({key: boxes[key] for key in self.arrays})

    def update(self, env_ids: np.ndarray, is_first: bool) -> None:
        """Process what the task has just observed. An episode's first observation fills the whole history."""
        self.update_fields(env_ids, is_first)
        for index, (name, term) in enumerate(self.terms.items()):
            out = self.arrays[name]
            shapes = [out.shape, out.shape[:1]] if term.width == 1 else [out.shape]
            value = check_term_shape("observation", name, term.function(self._task.signals), shapes).reshape(out.shape)
            if np.isnan(value[env_ids]).any():
                self.failure[0] = index
                self.raise_failure()
            out[env_ids] = value[env_ids].astype(float).clip(-term.bound, term.bound)

    def update_fields(self, env_ids: Any, is_first: bool) -> None:
        """The part of `update` that excludes the user's terms."""
        launch = self._task.launcher.launch
        for values, bounds in self._buffers:
            launch(_clip_rows, values, bounds, env_ids)
        if length := self.history.shape[1]:
            launch(_append_history, self.history, self._buffers[0][0], length if is_first else 1, env_ids)

    def raise_failure(self) -> None:
        if (index := self.failure[0]) >= 0:
            self.failure[0] = -1
            raise ValueError(f"the observation term {list(self.terms)[index]!r} returned NaN")


@compiled
def _clip_rows(values: np.ndarray, bounds: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        row = values[env_index]
        for column in range(len(bounds)):
            row[column] = min(max(row[column], -bounds[column]), bounds[column])


@compiled
def _append_history(history: np.ndarray, values: np.ndarray, repeats: int, env_ids: np.ndarray) -> None:
    """Append the first columns of `values` to `history`, `repeats` times. The oldest step comes first."""
    length, width = history.shape[1:]
    for env_index in env_ids:
        for step in range(length):
            source = history[env_index, step + repeats] if step + repeats < length else values[env_index]
            for column in range(width):
                history[env_index, step, column] = source[column]
