"""Give any Dict environment, single or vector, one Box action or one Box observation."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from ..core.spaces import ActionPacking, check_array, flatten, flatten_space


def _check_dict_space(space: gym.Space) -> gym.spaces.Dict:
    if not isinstance(space, gym.spaces.Dict):
        raise ValueError(f"only a Dict space can be flattened, not {space}")
    return space


def require_arrays(env: VectorEnv) -> VectorEnv:
    """Return `env`, for a wrapper that computes with NumPy."""
    if getattr(env.unwrapped, "has_tensors", False):
        raise ValueError("this wrapper needs NumPy arrays; create the vector environment with tensors=False")
    return env


class FlatAction(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Concatenates the action groups in alphabetical order. A positive value means 1 in a Discrete(2) group."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ActionWrapper.__init__(self, env)
        self.packing = ActionPacking(_check_dict_space(env.action_space))
        self.action_space = self.packing.box

    def action(self, action: np.ndarray) -> dict[str, Any]:
        return self.packing.unpack(check_array(action, (self.packing.width,), "the action"))


class FlatObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Concatenates the observation's arrays in alphabetical key order."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = flatten_space(_check_dict_space(env.observation_space))

    def observation(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return flatten(observation)


class FlatVectorAction(VectorActionWrapper):
    """FlatAction for a vector environment."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(require_arrays(env))
        self.packing = ActionPacking(_check_dict_space(env.single_action_space))
        self.single_action_space = self.packing.box
        self.action_space = batch_space(self.packing.box, env.num_envs)

    def actions(self, actions: np.ndarray) -> dict[str, Any]:
        return self.packing.unpack(check_array(actions, (self.num_envs, self.packing.width), "the action"))


class FlatVectorObservation(VectorWrapper):
    """FlatObservation for a vector environment. Unlike Gymnasium's wrapper, it works in every autoreset mode."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(require_arrays(env))
        self.single_observation_space = flatten_space(_check_dict_space(env.single_observation_space))
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return flatten(observation, (self.num_envs,)), info

    def step(self, actions: Any) -> tuple[np.ndarray, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        for env_index in np.flatnonzero(info.get("_final_obs", False)):
            info["final_obs"][env_index] = flatten(info["final_obs"][env_index])
        return flatten(observation, (self.num_envs,)), reward, terminated, truncated, info
