"""Collects UnifiedPPO's rollouts from an environment that steps on the device, with no host synchronization."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from ...episodes import EpisodeCounter
from ...vec_env import BatchVecEnv
from .collection import RolloutCollection
from .policy import Inputs


class DeviceCollection(RolloutCollection):
    """Callbacks find tensors in `locals`, and `infos` is the vector environment's one dict."""

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        if not (isinstance(env, BatchVecEnv) and env.tensor_device == self.device.type):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self.rollout.reset()
        callback.on_rollout_start()
        self._trains_estimator_only = self._is_estimator_iteration()
        if not isinstance(next(iter(self._last_obs.values())), torch.Tensor):  # type: ignore[union-attr]
            self._last_obs = self._to_tensors(self._last_obs)  # type: ignore[assignment]
            self._episodes = EpisodeCounter(env.num_envs)
        for _ in range(n_rollout_steps):
            sample = self._sample_action(self._last_obs)  # type: ignore[arg-type]
            actions = sample["action"]
            new_obs, rewards, terminated, truncated, infos = env.step_tensors(actions)
            self.num_timesteps += env.num_envs
            self._last_obs, dones, final_info = new_obs, infos["_final_obs"], infos["final_info"]
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            # Each info is zero in the other's environments.
            streams = [infos[f"reward_{name}"] + final_info[f"reward_{name}"] for name in self.streams]
            final = self.policy.raw_inputs(infos["final_obs"])
            self.rollout.add(
                **sample,
                rewards=torch.stack(streams or [rewards], dim=1),
                total_rewards=rewards,
                dones=dones,
                terminated=terminated,
                next_onboard=final.onboard,
                next_privileged=final.privileged,
            )
        self._finish_device_rollout()
        callback.on_rollout_end()
        return True

    @torch.no_grad()
    def _finish_device_rollout(self) -> None:
        policy, rollout = self.policy, self.rollout
        self._inputs = policy.normalized(rollout.raw_inputs)
        next_inputs = policy.normalized(Inputs(rollout["next_onboard"], rollout["next_privileged"], rollout["hint"]))
        with self._low_precision():
            values, next_values = policy.values(self._inputs), policy.values(next_inputs)
        rollout.compute_returns(values, next_values * ~rollout["terminated"][:, None], *self._get_discounts())
        all_rewards, all_dones = (rollout.tensors[name].numpy(force=True) for name in ("total_rewards", "dones"))
        for rewards, dones in zip(all_rewards, all_dones, strict=True):
            episodes = np.column_stack(self._episodes.add_step(rewards, dones))[-self._stats_window_size :]
            self.ep_info_buffer.extend({"r": r, "l": int(n)} for r, n in episodes.tolist())  # type: ignore[union-attr]
