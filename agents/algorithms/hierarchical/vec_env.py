"""The VecEnv of the high-level policy: features as observations, and commands as actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper

from maniploco_envs.core.fields import Field

from ...vec_env import get_final_info
from ..threads import use_one_thread
from .commands import COMMAND_SPACE, LowLevelPolicy, compute_features


class CommandVecEnv(VecEnvWrapper):
    """Holds each command for `repeat` steps. An episode that starts within those steps spends the rest under it too."""

    def __init__(
        self, venv: Any, state_fields: Sequence[Field], get_low_level_policy: Callable[[], LowLevelPolicy], repeat: int
    ) -> None:
        self._state_fields = state_fields
        self._get_low_level_policy = get_low_level_policy
        self._repeat = repeat
        self._observation = {
            key: np.zeros((1, *space.shape), np.float32) for key, space in venv.observation_space.items()
        }
        feature_space = spaces.Box(-np.inf, np.inf, self._compute_features(self._observation).shape[1:])
        super().__init__(venv, feature_space, COMMAND_SPACE)

    def reset(self) -> np.ndarray:
        self._observation = self.venv.reset()  # type: ignore[assignment]
        return self._compute_features(self._observation)

    def step_async(self, actions: np.ndarray) -> None:
        self._commands = torch.tensor(actions)

    def step_wait(self) -> Any:
        total_rewards, has_ended = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for _ in range(self._repeat):
            with torch.inference_mode(), use_one_thread():
                actions = self._get_low_level_policy()(_convert_to_tensors(self._observation), self._commands).numpy()
            self._observation, rewards, dones, step_infos = self.venv.step(actions)  # type: ignore[assignment]
            total_rewards += rewards * ~has_ended
            for env_index in np.flatnonzero(dones & ~has_ended).tolist():
                info = get_final_info(step_infos, env_index)
                last_observation = {key: values[None] for key, values in info["terminal_observation"].items()}
                infos[env_index] = info | {"terminal_observation": self._compute_features(last_observation)[0]}
            has_ended |= dones
        return self._compute_features(self._observation), total_rewards, has_ended, infos

    def _compute_features(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        return compute_features(_convert_to_tensors(observation), self._state_fields).numpy()


def _convert_to_tensors(observation: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(values) for key, values in observation.items()}
