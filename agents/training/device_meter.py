"""Sums a run's metrics on the environment's device, so that a step needs no copy to the host."""

from typing import Any

import torch
from torch import Tensor

from .metrics import MetricsLogger


class DeviceMeter:
    """Takes the SameStep transitions of a tensor environment, and passes their sums to `logger` before each row."""

    def __init__(self, logger: MetricsLogger, reward: Tensor) -> None:
        self._logger = logger
        self._episodes = reward.new_zeros(2, len(reward))
        """Each environment's return and length."""
        self._keys: list[str] = []
        self._step_count = 0
        self._column_sums: Any = 0.0
        self._episode_sums: Any = 0.0
        logger.add_pending_values = self._flush

    def add_step(self, reward: Tensor, terminated: Tensor, info: dict[str, Any]) -> None:
        dones, final_info = info["_final_info"], info["final_info"]
        if (keys := [key for key in final_info if key[0] != "_"]) != self._keys:
            self._flush()
            self._keys = keys
        columns = torch.where(dones, _stack_columns(final_info, keys), _stack_columns(info, keys))
        self._column_sums = self._column_sums + columns.sum(1, dtype=torch.float64)
        self._episodes[0] += reward
        self._episodes[1] += 1
        outcome = final_info["is_success"] if "is_success" in final_info else ~terminated
        ended = torch.cat([self._episodes, torch.stack([outcome, dones])]) * dones
        self._episode_sums = self._episode_sums + ended.sum(1, dtype=torch.float64)
        self._episodes.masked_fill_(dones, 0.0)
        self._step_count += 1

    def _flush(self) -> None:
        if not self._step_count:
            return
        for key, total in zip(self._keys, self._column_sums.tolist(), strict=True):
            self._logger.add_column(key, total, self._step_count * self._episodes.shape[1])
        *totals, episode_count = self._episode_sums.tolist()
        names = ("return", "length", "success" if "is_success" in self._keys else "survival")
        for name, total in zip(names, totals, strict=True) if episode_count else ():
            self._logger.add(f"episode/{name}", total, int(episode_count))
        self._step_count, self._column_sums, self._episode_sums = 0, 0.0, 0.0


def _stack_columns(info: dict[str, Any], keys: list[str]) -> Tensor:
    return torch.stack([info[key].float() for key in keys])  # one type makes it one kernel
