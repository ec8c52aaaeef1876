"""Declarations of observations, actions and signals. Spaces, flat order and the docs' tables derive from them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import validation
from ..math.compiled import intern_dtype

HISTORY = "history"
PRIVILEGED = "privileged"


class Field(NamedTuple):
    """Consecutive values of an observation key."""

    name: str
    width: int
    unit: str
    frame: str
    bound: float
    """Values are clipped to ±bound."""
    meaning: str
    mirror: str | tuple[int, ...] | None = None
    """How a left-right reflection acts on it: a sign for each value, or a key of the task's `mirrors`."""


class ActionGroup(NamedTuple):
    """One key of the Dict action. A binary group is Discrete(2), and is 1 where its packed value is positive."""

    name: str
    width: int
    meaning: str
    is_binary: bool = False
    mirror: str | tuple[int, ...] | None = None
    """As for a Field."""


class Signal(NamedTuple):
    """A true quantity of the simulation, which reward, observation and termination terms can read."""

    name: str
    unit: str
    meaning: str
    shape: tuple[int, ...] = ()
    """For one environment."""


class RateAction(NamedTuple):
    """Describes an action group that changes a position target, so that a policy can output the position instead.

    The action that moves the target to `position` is `(position - observation[key] @ weights) / max_step`.
    """

    key: str
    weights: np.ndarray
    """(observation width, group width). They give the current target, as an offset from its default."""
    max_step: np.ndarray
    """(group width,). The target's change under an action of 1."""


def build_record_dtype(fields: Sequence[Field]) -> np.dtype:
    return intern_dtype(np.dtype([(field.name, "f4", (field.width,)) for field in fields]))


def build_signal_dtype(signals: Sequence[Signal]) -> np.dtype:
    return intern_dtype(np.dtype([(signal.name, "f8", signal.shape) for signal in signals]))


def get_bounds(fields: Sequence[Field]) -> np.ndarray:
    """Return the bound of each value of `fields`."""
    return np.repeat([field.bound for field in fields], [field.width for field in fields]).astype(np.float32)


def as_matrix(records: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Return a (num_envs, values) view of records whose fields all have the type `dtype`."""
    return records.view(dtype).reshape(len(records), -1)


def find_columns(dtype: np.dtype, fields: Sequence[Field]) -> slice:
    """Return the columns of consecutive `fields` in the `as_matrix` view of `build_record_dtype` records."""
    start = dtype.fields[fields[0].name][1] // np.float32().itemsize  # type: ignore[index]
    return slice(start, start + sum(field.width for field in fields))


def label_columns(fields: Sequence[Field]) -> Iterator[set[str]]:
    """Yield each column's names: its field's, such as "tilt", and its own, such as "tilt[0]"."""
    return ({field.name, f"{field.name}[{index}]"} for field in fields for index in range(field.width))


def label_observation(
    shapes: Mapping[str, tuple[int, ...]], groups: Mapping[str, Sequence[Field]]
) -> dict[str, list[set[str]]]:
    """Return the labels of each key's flattened columns. The key "history" repeats the first group's first columns."""
    labels = {}
    for key, shape in shapes.items():
        if key == HISTORY:
            labels[key] = list(label_columns(next(iter(groups.values()))))[: shape[1]] * shape[0]
        else:
            labels[key] = list(label_columns(groups[key])) if key in groups else [set()] * math.prod(shape)
    return labels


def select_columns(labels: Sequence[set[str]], names: str | Sequence[str]) -> list[int]:
    """Return the indices of the `labels` that have any of `names`."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        validation.check_choice("ignored input", name, set().union(*labels))
    return [column for column, column_labels in enumerate(labels) if column_labels & set(names)]
