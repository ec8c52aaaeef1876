"""Presents a Gymnasium vector environment to Stable-Baselines3, with its Dict action packed into one Box."""

from collections import UserList
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from maniploco_envs.adapters.vector import TaskVectorEnv
from maniploco_envs.core.spaces import ActionPacking
from maniploco_envs.registry import find_dict_id

from .episodes import EpisodeCounter


class Infos(UserList):
    """SB3's list of one dict per environment. It is built only if it is read as a list.

    `get_info_column` and `get_final_info` read it without building it.
    """

    def __init__(self, columns: Mapping[str, np.ndarray], final_infos: Mapping[int, dict[str, Any]]) -> None:
        self.columns = columns
        self.final_infos = final_infos

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        rows = _split_columns(self.columns) if self.columns else []
        return [row | self.final_infos.get(env_index, {}) for env_index, row in enumerate(rows)]

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def copy(self) -> Any:
        return list(self.data)


def _is_unbuilt(infos: Sequence[dict[str, Any]]) -> bool:
    """Once the list is built, a wrapper such as VecNormalize may have changed it."""
    return isinstance(infos, Infos) and "data" not in vars(infos)


def get_info_column(infos: Any, key: str) -> np.ndarray:
    """Return `info[key]` of every environment."""
    return infos.columns[key] if _is_unbuilt(infos) else np.array([info[key] for info in infos])


def get_final_info(infos: Any, env_index: int) -> dict[str, Any]:
    """Return at least the entries that SB3 adds to the info of an episode's last step."""
    return infos.final_infos[env_index] if _is_unbuilt(infos) else infos[env_index]


def select_numeric_columns(info: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        key: values
        for key, values in info.items()
        if key[0] != "_" and isinstance(values, np.ndarray) and values.dtype != object
    }


def merge_final_columns(info: Mapping[str, Any], dones: np.ndarray) -> dict[str, np.ndarray]:
    """Return the numeric values of a SameStep `info`, with those of the last step where an episode ended."""
    columns, final = select_numeric_columns(info), select_numeric_columns(info.get("final_info", {}))
    return columns | {
        key: np.where(dones.reshape(-1, *(1,) * (values.ndim - 1)), values, columns.get(key, 0))
        for key, values in final.items()
    }


def _split_columns(columns: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def derive_seed(*keys: int) -> int:
    """Return a large seed. Environment `i` gets `seed + i`, so small seeds would share episodes with each other."""
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> 1)


def stagger_episodes(env: VectorEnv, seed: int | None) -> None:
    """Shorten each environment's current episode at random, so that a rollout covers every phase of an episode."""
    if isinstance(envs := env.unwrapped, TaskVectorEnv) and np.isfinite(envs.max_episode_steps):
        envs.episode_steps[:] = np.random.default_rng(seed).uniform(0, envs.max_episode_steps, envs.num_envs)


class BatchVecEnv(VecEnv):
    """An SB3 VecEnv over a Gymnasium vector environment.

    Args:
        env: A vector environment in SameStep mode.
        stagger: Whether the episodes of the first reset end at random times. Later episodes have their full length.
    """

    def __init__(self, env: VectorEnv, stagger: bool = False) -> None:
        if env.metadata.get("autoreset_mode") is not AutoresetMode.SAME_STEP:
            raise ValueError("Stable-Baselines3 needs a vector environment with autoreset_mode='SameStep'")
        if isinstance(env.unwrapped, TaskVectorEnv):
            env.unwrapped.has_tensors = False  # SB3 takes NumPy arrays
        self.env = env
        self.staggers_next_reset = stagger
        space = env.single_action_space
        self.packing = ActionPacking(space) if isinstance(space, gym.spaces.Dict) else None
        super().__init__(env.num_envs, env.single_observation_space, self.packing.box if self.packing else space)
        self.metadata = env.metadata
        self._episodes = EpisodeCounter(env.num_envs)

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        if isinstance(options, list) and any(each != options[0] for each in options):
            raise ValueError("the environments are reset by one call, so they must all have the same options")
        super().set_options(options)

    def reset(self) -> Any:
        seeds: Any = None if self._seeds[0] is None else self._seeds
        options = self._options[0] or None
        self._reset_options()
        observation, info = self.env.reset(seed=seeds, options=options)
        if self.staggers_next_reset:
            stagger_episodes(self.env, self._seeds[0])
        self.staggers_next_reset = False
        self._reset_seeds()
        self.reset_infos = _split_columns(select_numeric_columns(info)) or [{} for _ in range(self.num_envs)]
        self._episodes.reset()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self.packing.unpack(np.asarray(actions)) if self.packing else actions

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.env.step(self._actions)
        dones, is_timeout = terminated | truncated, truncated & ~terminated
        returns, lengths = self._episodes.add_step(reward, dones)
        columns, final_infos = merge_final_columns(info, dones) | {"TimeLimit.truncated": is_timeout}, {}
        if dones.any():
            reset_columns = select_numeric_columns(info)
            for index, env_index in enumerate(np.flatnonzero(dones).tolist()):
                self.reset_infos[env_index] = {key: each[env_index].tolist() for key, each in reset_columns.items()}
                final_infos[env_index] = {
                    "terminal_observation": info["final_obs"][env_index],
                    "TimeLimit.truncated": bool(is_timeout[env_index]),
                    "episode": {"r": float(returns[index]), "l": int(lengths[index])},
                }
                if "is_success" in columns:
                    final_infos[env_index]["is_success"] = bool(columns["is_success"][env_index])
        return observation, reward.astype(np.float32), dones, Infos(columns, final_infos)  # type: ignore[return-value]

    @property
    def tensor_device(self) -> str | None:
        """The type of the device of `step_tensors`, or None if the environment or a wrapper needs arrays."""
        env = self.env
        while getattr(env, "accepts_tensors", False):
            env = env.env  # type: ignore[attr-defined]
        return env.device.partition(":")[0] if isinstance(env, TaskVectorEnv) and env.can_step_on_device else None

    def step_tensors(self, actions: Any) -> Any:
        """Return the vector environment's own transition, as tensors, for a tensor of packed `actions`."""
        base_env: Any = self.env.unwrapped
        if self.packing:
            binary_groups, slices = self.packing.binary_groups, self.packing.slices.items()
            actions = {
                key: actions[:, each.start] > 0 if key in binary_groups else actions[:, each] for key, each in slices
            }
        base_env.has_tensors = True
        try:
            return self.env.step(actions)
        finally:
            base_env.has_tensors = False

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env.render() or []  # type: ignore[return-value]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._find_owner(attr_name), attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all_indices(indices)
        setattr(self._find_owner(attr_name), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._require_all_indices(indices)
        return [getattr(self._find_owner(method_name), method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]  # `episode` is reported as Monitor does

    def _find_owner(self, attribute_name: str) -> VectorEnv:
        """Return the outermost wrapper that has the attribute, or else the unwrapped environment."""
        env = self.env
        while isinstance(env, gym.vector.VectorWrapper) and not hasattr(env, attribute_name):
            env = env.env
        return env

    def _require_all_indices(self, indices: VecEnvIndices) -> None:
        if len(list(self._get_indices(indices))) != self.num_envs:
            raise ValueError(f"the environments are one object, so indices must select all of them, not {indices}")


class PlaceholderVectorEnv(VectorEnv):
    """Has spaces and no dynamics. It lets a model that will only predict be constructed as it was for training."""

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, num_envs: int) -> None:
        self.num_envs = num_envs
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return create_empty_array(self.single_observation_space, self.num_envs), {}

    def step(self, actions: Any) -> Any:
        raise RuntimeError("this model was loaded to predict, and has no environment to step; call set_env")


def make_gym_vec(env_id: str, num_envs: int, autoreset_mode: AutoresetMode, **kwargs: Any) -> VectorEnv:
    """Call `gym.make_vec` with `autoreset_mode`, which other packages' native vector environments do not take."""
    if find_dict_id(env_id):
        kwargs["tensors"] = False
        return gym.make_vec(env_id, num_envs, autoreset_mode=autoreset_mode.value, **kwargs)
    return gym.make_vec(env_id, num_envs, "sync", {"autoreset_mode": autoreset_mode}, **kwargs)


def make_vec_env(
    env_id: str, n_envs: int = 64, seed: int | None = None, stagger: bool = False, **kwargs: Any
) -> BatchVecEnv:
    """Return an SB3 VecEnv of natively batched environments.

    Args:
        env_id: A registered id.
        n_envs: The number of environments.
        seed: Environment `i` is seeded with `seed + i` at the first reset.
        stagger: See BatchVecEnv.
        **kwargs: The environment's keywords.
    """
    env = BatchVecEnv(make_gym_vec(env_id, n_envs, AutoresetMode.SAME_STEP, **kwargs), stagger)
    if seed is not None:
        env.seed(seed)
    return env
