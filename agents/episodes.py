"""The return, the length and the outcome of episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class EpisodeCounter:
    """Accumulates the return and the length of each environment's current episode."""

    def __init__(self, num_envs: int) -> None:
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, int)

    def reset(self) -> None:
        self._returns[:] = self._lengths[:] = 0

    def add_step(self, rewards: np.ndarray, dones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the returns and the lengths of the episodes that this step ended, and restart their counts."""
        self._returns += rewards
        self._lengths += 1
        ended = self._returns[dones], self._lengths[dones]
        self._returns[dones] = self._lengths[dones] = 0
        return ended


def get_outcome(info: Mapping[str, Any], terminated: Any) -> tuple[str, Any]:
    """Return "success" and its value if the task reports one, and otherwise "survival" and its value."""
    return ("success", info["is_success"]) if "is_success" in info else ("survival", np.logical_not(terminated))
