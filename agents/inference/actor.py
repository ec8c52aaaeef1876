"""A Stable-Baselines3 policy's deterministic action as one PyTorch module."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from maniploco_envs.core.spaces import ActionPacking

from ..algorithms.environment import PLAIN, as_dict, get_observation_statistics
from ..algorithms.normalizer import NormalizedFeatures

LSTM_STATE_NAMES = ("lstm_hidden", "lstm_cell")


class DeployedPolicy(nn.Module):
    """Maps tensors in the order of `input_shapes` to those of `output_names`.

    Args:
        policy: The model's policy.
        shapes: The shapes of the observation keys that it reads.
        packing: How its action divides into groups, if it has any.
        normalization: The wrapper whose current statistics its inputs need, if any.
    """

    def __init__(
        self, policy: Any, shapes: Mapping[str, Any], packing: ActionPacking | None, normalization: VecNormalize | None
    ) -> None:
        super().__init__()
        self.policy = policy
        self._keys = sorted(shapes)
        self._packing = packing
        self._statistics = get_observation_statistics(normalization)
        self._input_limit = normalization.clip_obs if normalization else math.inf
        self._is_gaussian_mlp = (
            type(policy) is ActorCriticPolicy
            and type(policy.action_dist) is DiagGaussianDistribution
            and type(policy.pi_features_extractor) is NormalizedFeatures
        )
        self._lstm = getattr(self.policy, "lstm_actor", None)  # sb3-contrib's RecurrentPPO
        state_names = LSTM_STATE_NAMES if self._lstm else ()
        state_shape = (self._lstm.num_layers, self._lstm.hidden_size) if self._lstm else ()
        self.input_shapes = {key: shapes[key] for key in self._keys} | dict.fromkeys(state_names, state_shape)
        action_names = packing.slices if packing else ["action"]
        self.output_names = [*action_names, *(f"next_{name}" for name in state_names)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        observation: Any = dict(zip(self._keys, inputs, strict=False))
        if not isinstance(policy.observation_space, spaces.Dict) and not hasattr(policy, "deployed_keys"):
            observation = observation.get(PLAIN, torch.cat([each.flatten(1) for each in observation.values()], dim=1))
        if self._statistics:
            observation = self._normalize(observation)
        states: tuple[Tensor, ...] = ()
        if self._lstm:
            features = policy.pi_features_extractor(observation)
            latent, states = self._lstm(features[None], tuple(state.transpose(0, 1) for state in inputs[-2:]))
            action = policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(latent[0])).mode()
        elif self._is_gaussian_mlp:  # its mode is its mean, and building the distribution would double the time
            action = policy.action_net(policy.mlp_extractor.forward_actor(policy.pi_features_extractor(observation)))
        else:
            action = policy._predict(observation, deterministic=True)
        return *self._unpack_action(action), *(state.transpose(0, 1) for state in states)

    def _normalize(self, observation: Any) -> Any:
        tensors = dict(as_dict(observation))
        for key, statistics in self._statistics.items():
            mean, std = (torch.tensor(values, dtype=torch.float32) for values in statistics)
            tensors[key] = ((tensors[key] - mean) / std).clamp(-self._input_limit, self._input_limit)
        return tensors if isinstance(observation, Mapping) else tensors[PLAIN]

    def _unpack_action(self, action: Tensor) -> list[Tensor]:
        if isinstance(space := self.policy.action_space, spaces.Box):
            low, high = torch.from_numpy(space.low), torch.from_numpy(space.high)
            action = low + (action + 1) / 2 * (high - low) if self.policy.squash_output else action.clamp(low, high)
        if self._packing is None:
            return [action]
        return [
            (action[:, columns.start] > 0).long() if name in self._packing.binary_groups else action[:, columns]
            for name, columns in self._packing.slices.items()
        ]
