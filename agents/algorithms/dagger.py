"""DAgger (Ross, Gordon and Bagnell, 2011): imitation of a task's script, in the states that the learner visits."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from maniploco_envs import validation
from maniploco_envs.registry import find_task_name
from maniploco_envs.tasks.husky import scripted as pick
from maniploco_envs.tasks.husky_transport import scripted as transport

from .environment import describe_env

SCRIPTS = {"husky": pick.scripted_action, "husky-transport": transport.scripted_action}
EXPERT_DECAY_FRACTION = 0.4  # of training, over which the expert's fraction of the environments falls to 0
HUBER_BETA = 0.1
MAX_BUFFER_SIZE = 100_000_000


class DAgger(PPO):
    """It has PPO's network and settings. The policy's fixed standard deviation is the noise on the executed actions.

    Args:
        buffer_size: The number of labelled steps that are kept. A resumed run starts with none.
    """

    def __init__(self, policy: Any, env: Any, buffer_size: int = 400_000, **kwargs: Any) -> None:
        if description := describe_env(env):  # a model that is loaded to predict has no environment
            self._task_name = str(find_task_name(description["id"]))
            if self._task_name not in SCRIPTS:
                raise validation.UsageError(f"DAgger needs a task that has a script: {' or '.join(SCRIPTS)}")
        self.buffer_size = validation.check_integer("buffer_size", buffer_size, 1, MAX_BUFFER_SIZE)
        self._batches: list[tuple[torch.Tensor, torch.Tensor]] = []
        super().__init__(policy, env, **kwargs)

    def _compute_expert_actions(self, env: Any, observations: np.ndarray) -> np.ndarray:
        """Return the script's packed actions for flat `observations`."""
        space = env.unwrapped.env.unwrapped.single_observation_space
        parts = np.split(observations, np.cumsum([spaces.flatdim(each) for each in space.values()])[:-1], axis=1)
        action = SCRIPTS[self._task_name](dict(zip(space, parts, strict=True)))
        return env.unwrapped.packing.pack(action, (env.num_envs,)).astype(np.float32)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        callback.on_rollout_start()
        learner_fraction = (1 - self._current_progress_remaining) / EXPERT_DECAY_FRACTION
        is_learner = (np.arange(env.num_envs) < learner_fraction * env.num_envs)[:, None]
        std, rows = self.policy.log_std.exp().numpy(force=True), []
        for _ in range(n_rollout_steps):
            observations: Any = self._last_obs
            rows.append((observations, labels := self._compute_expert_actions(env, observations)))
            actions = np.where(is_learner, self.policy.predict(observations, deterministic=True)[0], labels)
            new_obs, rewards, dones, infos = env.step(actions + std * np.random.standard_normal(labels.shape))
            self.num_timesteps, self._last_obs = self.num_timesteps + env.num_envs, new_obs  # type: ignore[assignment]
            callback.update_locals(locals())
            if not callback.on_step():
                return False
        inputs, targets = (torch.tensor(np.concatenate(each), device=self.device) for each in zip(*rows, strict=True))
        self._batches = [*self._batches, (inputs, targets)][-max(1, self.buffer_size // len(inputs)) :]
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        """Fit `n_epochs` times as many samples as a rollout has, drawn from all that are kept."""
        self._update_learning_rate(self.policy.optimizer)
        inputs, targets = (torch.cat(each) for each in zip(*self._batches, strict=True))
        sample_count = self.n_epochs * self.n_steps * self.n_envs
        for indices in torch.randint(len(inputs), (sample_count,)).split(self.batch_size):
            actions = self.policy.get_distribution(inputs[indices]).mode()
            loss = torch.nn.functional.smooth_l1_loss(actions, targets[indices], beta=HUBER_BETA)
            self.policy.optimizer.zero_grad()
            loss.backward()
            self.policy.optimizer.step()
        self._n_updates += 1
        self.logger.record("train/imitation_loss", loss.item())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_batches"]
