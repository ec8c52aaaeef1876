"""Converts between a Dict of action groups and one packed Box, and between Dict and flat observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces


class ActionPacking:
    """Concatenates a Dict action's groups in alphabetical order. A positive value means 1 in a Discrete(2) group."""

    def __init__(self, space: spaces.Dict) -> None:
        self.space = space
        self.slices: dict[str, slice] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        lows: list[float] = []
        highs: list[float] = []
        for name in sorted(space):
            group_space = space[name]
            if isinstance(group_space, spaces.Box) and len(group_space.shape) == 1:
                low, high, self._shapes[name] = list(group_space.low), list(group_space.high), group_space.shape
            elif group_space == spaces.Discrete(2):
                low, high, self._shapes[name] = [-1], [1], ()
            else:
                raise ValueError(f"the action {name!r} must be a one-dimensional Box or Discrete(2), not {group_space}")
            self.slices[name] = slice(len(lows), len(lows) + len(low))
            lows += low
            highs += high
        self.box = spaces.Box(np.array(lows, np.float32), np.array(highs, np.float32))
        self.binary_groups = [name for name, shape in self._shapes.items() if not shape]
        self.width = len(lows)

    def check_keys(self, action: Any) -> None:
        if not isinstance(action, Mapping):
            raise ValueError(
                f"the action must be a dict with the keys {list(self.slices)}, not {type(action).__name__}"
            )
        if action.keys() != self.slices.keys():
            raise ValueError(f"the action must have the keys {list(self.slices)}, and has {list(action)}")

    def pack(self, action: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Validate a Dict action with the leading shape `batch`, and return it as an array (*batch, width)."""
        self.check_keys(action)
        packed = np.empty((*batch, self.width))
        for name, shape in self._shapes.items():
            value = check_array(action[name], batch + shape, f"the action {name!r}")
            if not shape:
                if not ((value == 0) | (value == 1)).all():
                    raise ValueError(f"the action {name!r} must be 0 or 1, not {value}")
                value = 2.0 * value[..., None] - 1.0
            packed[..., self.slices[name]] = value
        return packed

    def unpack(self, packed: np.ndarray) -> dict[str, Any]:
        action = {name: packed[..., columns] for name, columns in self.slices.items()}
        for name in self.binary_groups:
            action[name] = (action[name][..., 0] > 0).astype(np.int64)
        return action

    def get_group_name(self, column: int) -> str:
        return next(name for name, columns in self.slices.items() if column < columns.stop)


def check_array(value: Any, shape: tuple[int, ...], label: str) -> np.ndarray:
    array = np.asarray(value)
    if array.shape != shape:
        raise ValueError(f"{label} must have the shape {shape}, and has {array.shape}")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{label} must hold numbers, and holds {array.dtype}")
    return array


def flatten_space(space: spaces.Dict) -> spaces.Box:
    flat = spaces.flatten_space(spaces.Dict(dict(sorted(space.items()))))
    assert isinstance(flat, spaces.Box)
    return flat


def flatten(observation: Mapping[str, np.ndarray], batch: tuple[int, ...] = ()) -> np.ndarray:
    """Concatenate the arrays of `observation` in alphabetical key order, keeping the leading shape `batch`."""
    return np.concatenate([observation[key].reshape(*batch, -1) for key in sorted(observation)], axis=-1)
