"""Judges a UnifiedPPO policy's latent by what it encodes, and by the score without it."""

import copy
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from maniploco_envs.core.fields import HISTORY

from ..algorithms.unified.losses import compute_distance
from ..inference.agent import Agent

SAMPLE_PERIOD_STEPS = 10
PROBED_FIELDS = {"payload": "payload", "friction": "friction", "speed": "base_velocity"}
"""The privileged field whose first value each probe predicts."""


class LatentRecorder:
    """A `watch` function for `evaluate`, under privileged=True. It samples z_φ, z_μ and the probes' targets."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._samples: defaultdict[str, list[torch.Tensor]] = defaultdict(list)

    @torch.no_grad()
    def __call__(self, env: Any, observation: Any, counted: np.ndarray) -> None:
        if (is_due := counted & (env.episode_steps % SAMPLE_PERIOD_STEPS == 0)).any():
            policy, tensors = self._policy, {key: torch.tensor(values[is_due]) for key, values in observation.items()}
            fields = env.batch.task.observation_buffer[is_due]
            sample = {name: torch.tensor(fields[field][:, 0].copy()) for name, field in PROBED_FIELDS.items()}
            sample |= {"env_index": torch.tensor(np.flatnonzero(is_due)), "estimate": policy.estimate(tensors[HISTORY])}
            if policy.encoder:
                sample["encoding"] = policy.encode(policy.normalized(policy.raw_inputs(tensors)))
            for name, values in sample.items():
                self._samples[name].append(values)

    def get_samples(self, name: str) -> torch.Tensor:
        return torch.cat(self._samples[name])

    def summarize(self) -> dict[str, float]:
        """Return each probe's R² on z_φ, and if there is an encoder, the gap ‖z_μ - z_φ‖ and the spread of z_μ."""
        estimates, is_held_out = self.get_samples("estimate"), (self.get_samples("env_index") % 2 == 1).numpy()
        result = {
            f"{name}_r2": compute_probe_r2(estimates.numpy(), self.get_samples(name).numpy(), is_held_out)
            for name in PROBED_FIELDS
            if is_held_out.any()
        }
        if self._policy.encoder:
            encodings = self.get_samples("encoding")
            gap, spread = (compute_distance(encodings, other).item() for other in (estimates, encodings.mean(0)))
            result |= {"latent_gap": gap, "latent_spread": spread, "relative_gap": gap / spread}
        return result


def compute_probe_r2(latents: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray) -> float:
    """Fit `targets` linearly on the other samples, and return R² on those that are held out."""
    features = np.column_stack([latents.astype(float), np.ones(len(latents))])
    weights = np.linalg.lstsq(features[~is_held_out], targets[~is_held_out], rcond=None)[0]
    errors = features[is_held_out] @ weights - targets[is_held_out]
    return float(1 - np.mean(errors**2) / max(np.var(targets[is_held_out]), 1e-12))


def freeze_latent(agent: Agent, latent: torch.Tensor) -> Agent:
    """Return a copy of `agent` whose z_φ is always `latent`."""
    model = copy.copy(agent.model)
    model.policy = copy.deepcopy(model.policy)
    with torch.no_grad():
        model.policy.estimator.layers[-1].weight.zero_()
        model.policy.estimator.layers[-1].bias.copy_(latent)
    return Agent(agent.config, model, agent.observation_space, agent.action_space, is_frozen=True)


class ShuffledLatent:
    """A policy in which each environment acts on its neighbour's z_φ."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.config, self.env_kwargs, self.shapes = agent.config, agent.env_kwargs, agent.shapes

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self._agent.predict(observation | {HISTORY: np.roll(observation[HISTORY], 1, axis=0)}, *args, **kwargs)
