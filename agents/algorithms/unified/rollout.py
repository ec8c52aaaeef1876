"""One iteration's experience, with a reward for each stream."""

from collections.abc import Mapping

import torch
from torch import Tensor

from . import losses
from .policy import Inputs


class Rollout:
    """Stores (steps, envs, ...) tensors, which are allocated when first added and reused by every iteration."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.tensors: dict[str, Tensor] = {}
        self.reset()

    def reset(self) -> None:
        self.filled = 0
        self.truncations: list[tuple[int, int]] = []
        """The (step, env_index) of each of `terminal_observations`."""
        self.terminal_observations: list[Mapping] = []

    def add(self, **rows: Tensor) -> None:
        for name, row in rows.items():
            if name not in self.tensors:
                self.tensors[name] = row.new_empty(self.steps, *row.shape)
            self.tensors[name][self.filled] = row
        self.filled += 1

    def __getitem__(self, name: str) -> Tensor:
        """Return the tensor `name` with shape (steps * envs, ...)."""
        return self.tensors[name].flatten(0, 1)

    @property
    def raw_inputs(self) -> Inputs:
        return Inputs(*(self[name] for name in Inputs._fields))

    def finish(
        self, values: Tensor, last_values: Tensor, truncation_values: Tensor, gamma: Tensor, gae_lambda: Tensor
    ) -> None:
        """Compute advantages and returns from the values of the samples, the next state and the truncations."""
        dones = self.tensors["dones"]
        next_values = torch.cat([values.unflatten(0, dones.shape)[1:], last_values[None]]) * ~dones[..., None]
        if self.truncations:
            steps, env_ids = zip(*self.truncations, strict=True)
            next_values[list(steps), list(env_ids)] = truncation_values
        self.compute_returns(values, next_values, gamma, gae_lambda)

    def compute_returns(self, values: Tensor, next_values: Tensor, gamma: Tensor, gae_lambda: Tensor) -> None:
        """As `finish`, given the value of the state that each step led to."""
        rewards, dones = self.tensors["rewards"], self.tensors["dones"]
        rewards.copy_(losses.split_reward(self.tensors["total_rewards"], rewards))
        values, next_values = values.view_as(rewards), next_values.view_as(rewards)
        self.tensors["advantages"] = losses.compute_advantages(rewards, values, next_values, dones, gamma, gae_lambda)
        self.tensors["returns"] = self.tensors["advantages"] + values
