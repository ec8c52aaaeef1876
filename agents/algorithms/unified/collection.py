"""Collects UnifiedPPO's rollouts, with a reward and an advantage for each stream."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from ...vec_env import get_final_info, get_info_column
from ..threads import use_one_thread
from .base import UnifiedBase
from .policy import HISTORY


class RolloutCollection(UnifiedBase):
    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        self.rollout.reset()
        callback.on_rollout_start()
        self._trains_estimator_only, box = self._is_estimator_iteration(), self.packing.box
        with use_one_thread():
            for step in range(n_rollout_steps):
                sample = self._sample_action(self._to_tensors(self._denormalize(self._last_obs)))
                actions = sample["action"].cpu().numpy()
                new_obs, rewards, dones, infos = env.step(actions.clip(box.low, box.high))
                self.num_timesteps += env.num_envs
                self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
                callback.update_locals(locals())
                if not callback.on_step():
                    return False
                self._record_episode_ends(step, dones, infos)
                transition = {"rewards": self._get_stream_rewards(rewards, infos), "total_rewards": rewards}
                self.rollout.add(**sample, **self._to_tensors(transition), dones=torch.as_tensor(dones).to(self.device))
        self._finish_rollout()
        callback.on_rollout_end()
        return True

    @torch.no_grad()
    def _sample_action(self, observation: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Sample an action, and return it with the other tensors that the update needs from this step."""
        policy, raw = self.policy, self.policy.raw_inputs(observation)
        inputs = policy.normalized(raw)
        with self._low_precision():
            mean = policy.action_mean(
                inputs, policy.latent(inputs, observation.get(HISTORY), self._trains_estimator_only)
            )
        sample = raw._asdict() | {"mean": mean, "action": mean + policy.log_std.exp() * torch.randn_like(mean)}
        sample |= {key: observation[key][:, -1] for key in self._trust_keys}
        return sample | {HISTORY: observation[HISTORY]} if policy.estimator else sample

    def _get_stream_rewards(self, rewards: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        try:
            return np.stack(
                [get_info_column(infos, f"reward_{stream}") for stream in self.streams] or [rewards], axis=1
            )
        except KeyError as error:
            raise ValueError(
                f"advantage mixing needs {error} in every info; see limb_streams and advantage_mixing"
            ) from None

    def _record_episode_ends(self, step: int, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for env_index in np.flatnonzero(dones).tolist():
            info = get_final_info(infos, env_index)
            self._update_info_buffer([info], np.ones(1, bool))
            if info.get("TimeLimit.truncated"):
                self.rollout.truncations.append((step, env_index))
                self.rollout.terminal_observations.append(self._denormalize(info["terminal_observation"]))

    @torch.no_grad()
    def _finish_rollout(self) -> None:
        policy, rollout, next_observation = self.policy, self.rollout, self._denormalize(self._last_obs)
        bootstrap_observations = {
            key: np.concatenate([values, *(each[key][None] for each in rollout.terminal_observations)])
            for key, values in next_observation.items()
        }
        self._inputs = policy.normalized(rollout.raw_inputs)
        with self._low_precision():
            values = policy.values(self._inputs)
            bootstrap_values = policy.values(
                policy.normalized(policy.raw_inputs(self._to_tensors(bootstrap_observations)))
            )
        rollout.finish(values, bootstrap_values[: self.n_envs], bootstrap_values[self.n_envs :], *self._get_discounts())

    def _get_discounts(self) -> tuple[Tensor, Tensor]:
        """Return γ and GAE's λ for each stream."""
        settings, streams = self.settings, self.streams or [""]
        gamma = [settings.stream_gamma.get(stream, self.gamma) for stream in streams]
        gae_lambda = [settings.stream_gae_lambda.get(stream, self.gae_lambda) for stream in streams]
        return torch.tensor(gamma, device=self.device), torch.tensor(gae_lambda, device=self.device)

    def _is_estimator_iteration(self) -> bool:
        if self.policy.adaptation == "rma":  # each call of `learn` has both phases
            call_timesteps = self._total_timesteps - self._num_timesteps_at_start
            return self._current_progress_remaining * self._total_timesteps < self.settings.rma_share * call_timesteps
        return self.policy.adaptation == "roa" and (self._n_updates + 1) % self.settings.estimator_period == 0
