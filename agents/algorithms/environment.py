"""What an algorithm can find out about its VecEnv: action groups, task structure, id and normalization."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecMonitor, VecNormalize

from maniploco_envs import FlatAction
from maniploco_envs.core.spaces import ActionPacking
from maniploco_envs.core.structure import METADATA_KEY, TaskStructure
from maniploco_envs.registry import find_dict_id, find_task_name

from ..vec_env import BatchVecEnv, make_vec_env

PLAIN = "observation"  # the key of a Box observation
ADAPTER_KEYWORDS = frozenset(
    {
        "task",
        "flat",
        "num_envs",
        "autoreset_mode",
        "vectorization_mode",
        "vector_kwargs",
        "wrappers",
        "render_mode",
        "tensors",
        "device",
    }
)

ObservationStatistics = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""The mean and the standard deviation by observation key."""


class PackedAction(dict):
    """A Dict action that also converts to its packed array, as `evaluate_policy` and DummyVecEnv require."""

    def __init__(self, packing: ActionPacking, packed: np.ndarray) -> None:
        super().__init__(packing.unpack(packed))
        self._packing = packing
        self._batch_shape = packed.shape[:-1]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._packing.pack(self, self._batch_shape).astype(dtype or np.float32)

    def __missing__(self, env_index: Any) -> "PackedAction":
        if isinstance(env_index, str):
            raise KeyError(env_index)
        return PackedAction(self._packing, np.asarray(self)[env_index])


def as_dict(observation: Any) -> Mapping[str, Any]:
    return observation if isinstance(observation, Mapping) else {PLAIN: observation}


def get_shapes(observation_space: gym.Space) -> dict[str, Any]:
    """Return the shape of each observation key."""
    return {key: space.shape for key, space in as_dict(observation_space).items()}


def pack_actions(env: Any) -> tuple[Any, ActionPacking | None]:
    """Return an id or any kind of environment as one with Box actions, and its packing if it had Dict actions."""
    if isinstance(env, str):
        env = make_vec_env(env, privileged=True) if find_task_name(env) else gym.make(env)
    if isinstance(env, gym.vector.VectorEnv):
        env = BatchVecEnv(env)
    if isinstance(env, gym.Env) and isinstance(env.action_space, gym.spaces.Dict):
        env = FlatAction(env)
    if isinstance(env, gym.Env):
        return env, env.get_wrapper_attr("packing") if env.has_wrapper_attr("packing") else None
    if isinstance(env.unwrapped, BatchVecEnv) and env.unwrapped.packing:
        return env, env.unwrapped.packing
    return env, env.get_attr("packing", 0)[0] if env.has_attr("packing") else None


def find_task_structure(env: VecEnv | None) -> TaskStructure | None:
    """Return what the task declares about its spaces, unless a wrapper may have changed the observation."""
    while isinstance(env, VecMonitor | VecCheckNan | VecNormalize):  # `denormalize` inverts the last
        env = env.venv
    if env is None or env is not env.unwrapped:
        return None
    structure: Any = env.metadata.get(METADATA_KEY)
    return structure if structure and structure.observation_space == env.observation_space else None


def get_observation_statistics(wrapper: VecNormalize | None) -> ObservationStatistics:
    if wrapper is None or not wrapper.norm_obs:
        return {}
    return {key: (rms.mean, np.sqrt(rms.var + wrapper.epsilon)) for key, rms in as_dict(wrapper.obs_rms).items()}


def denormalize(observation: Any, statistics: ObservationStatistics) -> Mapping[str, Any]:
    """Return an observation from VecNormalize in the environment's units, by key."""
    observation = as_dict(observation)
    return dict(observation) | {
        key: (observation[key] * std + mean).astype(np.float32)
        for key, (mean, std) in statistics.items()
        if key in observation
    }


def describe_env(env: VecEnv | None) -> dict[str, Any] | None:
    """Return the Dict `id` and the `keywords` that create `env`, or None if JSON cannot describe it."""
    spec = env.get_attr("spec", 0)[0] if env is not None and env.has_attr("spec") else None
    if spec is None:
        return None
    env_keywords = {key: value for key, value in spec.kwargs.items() if key not in ADAPTER_KEYWORDS}
    if spec.kwargs.get("flat") and env_keywords.get("history") is None:
        env_keywords["history"] = 0
    if spec.max_episode_steps != getattr(gym.registry.get(spec.id), "max_episode_steps", None):
        env_keywords["max_episode_steps"] = spec.max_episode_steps or -1
    try:
        return json.loads(json.dumps({"id": find_dict_id(spec.id) or spec.id, "keywords": env_keywords}))
    except TypeError:
        return None
