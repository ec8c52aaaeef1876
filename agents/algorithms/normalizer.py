"""Running normalisation as a module of the policy, so that it is saved, loaded and exported with the weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from maniploco_envs.robots.symmetry import Mirror

LIMIT = 8.0  # standard deviations
STD_FLOOR = 0.01  # bounds the scale of an input that was almost constant in training


class Normalizer(nn.Module):
    """Standardizes (samples, `width`) inputs by their running mean and variance."""

    mean: torch.Tensor
    variance: torch.Tensor
    count: torch.Tensor
    mask: torch.Tensor

    def __init__(self, width: int, ignored: Sequence[int] = (), limit: float = LIMIT) -> None:
        """The `ignored` columns always come out as zero. Outputs are clipped at `limit` standard deviations."""
        super().__init__()
        self.limit = limit
        self.register_buffer("mask", torch.ones(width), persistent=False)
        self.mask[list(ignored)] = 0
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.max_count = math.inf
        """Beyond this many samples, the statistics become a moving average."""
        self._mirror: Mirror | None = None

    def set_mirror(self, mirror: Mirror | None) -> None:
        """Count each sample's mirror image too, so that normalising commutes with mirroring."""
        self._mirror = mirror

    @property
    def std(self) -> torch.Tensor:
        return self.variance.sqrt() + STD_FLOOR

    @property
    def scale(self) -> torch.Tensor:
        return self.mask / self.std

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean).mul_(self.scale).clamp_(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, batch: torch.Tensor) -> None:
        """Merge a (samples, width) `batch` into the running statistics."""
        mean = batch.mean(0)
        variance = (batch - mean).square_().mean(0)
        if self._mirror:
            indices, signs = (torch.as_tensor(array, device=mean.device) for array in self._mirror)
            mirrored = mean[indices] * signs.to(mean.dtype)
            mean, variance = (mean + mirrored) / 2, (variance + variance[indices]) / 2 + ((mean - mirrored) / 2) ** 2
        self.count.clamp_(max=self.max_count).add_(len(batch))
        batch_fraction, mean_delta = (len(batch) / self.count).float(), mean - self.mean
        self.variance.lerp_(variance, batch_fraction).add_(batch_fraction * (1 - batch_fraction) * mean_delta**2)
        self.mean.lerp_(mean, batch_fraction)


class NormalizedFeatures(BaseFeaturesExtractor):
    """A features extractor that adds a Normalizer to SB3's own policies. `UpdateNormalizers` updates it."""

    def __init__(self, observation_space: spaces.Box, ignored: Sequence[int] = ()) -> None:
        super().__init__(observation_space, observation_space.shape[0])
        self.normalizer = Normalizer(self.features_dim, ignored)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.normalizer(observations)


class UpdateNormalizers(BaseCallback):
    """Updates the statistics between rollouts, so that an on-policy update normalizes as its rollout did."""

    MIN_BATCH = 2048

    def _on_training_start(self) -> None:
        self._observations: list[Any] = []
        self._normalizers = [
            each.normalizer for each in self.model.policy.modules() if isinstance(each, NormalizedFeatures)
        ]

    def _on_step(self) -> bool:
        if self._normalizers:
            self._observations.append(self.locals["new_obs"])
        return True

    def _on_rollout_start(self) -> None:
        if len(self._observations) * self.model.n_envs >= self.MIN_BATCH:
            batch = torch.as_tensor(np.concatenate(self._observations), dtype=torch.float32, device=self.model.device)
            for normalizer in self._normalizers:
                normalizer.update(batch)
            self._observations.clear()
