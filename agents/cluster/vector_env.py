"""A vector environment whose sub-environments are spread over the nodes of a Ray cluster."""

import itertools
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..imports import import_user_modules
from ..vec_env import derive_seed, make_gym_vec, stagger_episodes
from .connection import limit_to_one_core

TIMEOUT_SECONDS = 300
SHARD_BYTES = 10**6


class Shard:
    def __init__(self, env_id: str, num_envs: int, kwargs: dict[str, Any], imports: Sequence[str]) -> None:
        limit_to_one_core()
        import_user_modules(imports)
        self._env = make_gym_vec(env_id, num_envs, AutoresetMode.SAME_STEP, **kwargs)

    def reset(self, seeds: list[int | None], stagger: bool) -> Any:
        observation, _ = self._env.reset(seed=seeds)  # type: ignore[arg-type]
        if stagger:
            stagger_episodes(self._env, seeds[0])
        return observation

    def step(self, actions: Any) -> Any:
        return self._env.step(actions)

    def get_curriculum_levels(self) -> np.ndarray:
        return self._env.unwrapped.get_curriculum_levels()  # type: ignore[attr-defined]

    def set_curriculum_levels(self, levels: np.ndarray) -> None:
        self._env.unwrapped.set_curriculum_levels(levels)  # type: ignore[attr-defined]


def _select_rows(batch: Any, rows: Any) -> Any:
    return {key: values[rows] for key, values in batch.items()} if isinstance(batch, dict) else batch[rows]


def _concatenate(parts: Sequence[Any], shard_sizes: Sequence[int]) -> Any:
    """Concatenate arrays, or dicts of them, along the first axis. A part that is None is filled with zeros."""
    sample = next(part for part in parts if part is not None)
    if isinstance(sample, dict):
        keys = dict.fromkeys(key for part in parts if part for key in part)
        return {key: _concatenate([(part or {}).get(key) for part in parts], shard_sizes) for key in keys}
    fill_value = None if sample.dtype == object else 0
    filled = (
        np.full((num_envs, *sample.shape[1:]), fill_value, sample.dtype) if part is None else part
        for part, num_envs in zip(parts, shard_sizes, strict=True)
    )
    return np.concatenate(list(filled))


def _choose_node(core_fraction: float) -> NodeAffinitySchedulingStrategy:
    """Return a strategy that prefers the node of the core at `core_fraction` of the cluster's sorted cores."""
    cores = [
        node["NodeID"] for node in ray.nodes() if node["Alive"] for _ in range(int(node["Resources"].get("CPU", 0)))
    ]
    return NodeAffinitySchedulingStrategy(sorted(cores)[int(core_fraction * len(cores))], soft=True)


class ClusterVectorEnv(VectorEnv):
    """Runs one actor per core, in SameStep mode. A lost actor is replaced, and its episodes are truncated."""

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self, env_id: str, num_envs: int, kwargs: dict[str, Any], imports: Sequence[str] = (), stagger: bool = True
    ) -> None:
        sample = make_gym_vec(env_id, 1, AutoresetMode.SAME_STEP, **kwargs)  # validates the keywords locally
        sample.close()
        self.metadata = sample.metadata
        self.num_envs, self._stagger = num_envs, stagger
        self.single_observation_space, self.single_action_space = (
            sample.single_observation_space,
            sample.single_action_space,
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        shard_count = min(num_envs, max(1, int(ray.available_resources().get("CPU", 0))))
        boundaries = [num_envs * shard_index // shard_count for shard_index in range(shard_count + 1)]
        self._shard_slices = [slice(*pair) for pair in itertools.pairwise(boundaries)]
        self._shard_sizes = np.diff(boundaries).tolist()
        # No core is reserved, so that the remaining nodes can take over a lost node's environments.
        # Memory is, because Ray places an actor that reserves nothing at random, whatever its strategy.
        actor: Any = ray.remote(num_cpus=0, memory=SHARD_BYTES)(Shard)
        self._start_actor = lambda shard_index: actor.options(
            scheduling_strategy=_choose_node((shard_index + 0.5) / shard_count)
        ).remote(env_id, self._shard_sizes[shard_index], kwargs, imports)
        self.actors = [self._start_actor(shard_index) for shard_index in range(shard_count)]
        self._seed = self._lost_actor_count = 0
        self._has_curriculum = bool(kwargs.get("curriculum"))
        self._curriculum_levels: np.ndarray | None = None
        """As they were last read or set. A lost actor's replacement starts from them."""

    def get_curriculum_levels(self) -> np.ndarray | None:
        if self._has_curriculum:
            with suppress(ray.exceptions.RayActorError):  # the next step replaces that actor
                calls = [actor.get_curriculum_levels.remote() for actor in self.actors]
                self._curriculum_levels = np.concatenate(ray.get(calls, timeout=TIMEOUT_SECONDS))
        return self._curriculum_levels

    def set_curriculum_levels(self, levels: Any) -> None:
        self._curriculum_levels = np.array(levels)
        for shard_index in range(len(self.actors)):
            self._send_curriculum_levels(shard_index)

    def _send_curriculum_levels(self, shard_index: int) -> None:
        if self._curriculum_levels is not None:
            levels = self._curriculum_levels[self._shard_slices[shard_index]]
            ray.get(self.actors[shard_index].set_curriculum_levels.remote(levels), timeout=TIMEOUT_SECONDS)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        seeds = list(range(seed, seed + self.num_envs)) if isinstance(seed, int) else seed or [None] * self.num_envs
        self._seed = seeds[0] or 0
        calls = [
            actor.reset.remote(seeds[part], self._stagger)
            for actor, part in zip(self.actors, self._shard_slices, strict=True)
        ]
        self._last_observation = _concatenate(ray.get(calls, timeout=TIMEOUT_SECONDS), self._shard_sizes)
        self._stagger = False  # later episodes have their full length
        return self._last_observation, {}

    def step(self, actions: Any) -> Any:
        calls = [
            actor.step.remote(_select_rows(actions, part))
            for actor, part in zip(self.actors, self._shard_slices, strict=True)
        ]
        results = []
        for shard_index, call in enumerate(calls):
            try:
                results.append(ray.get(call, timeout=TIMEOUT_SECONDS))
            except ray.exceptions.RayActorError:
                results.append(self._replace_actor(shard_index))
        self._last_observation, *rest = (_concatenate(parts, self._shard_sizes) for parts in zip(*results, strict=True))
        self._info_keys = [key for key in rest[-1] if "final_" not in key]
        return self._last_observation, *rest

    def _replace_actor(self, shard_index: int) -> Any:
        """Start a new actor, and return a zero-reward step that truncates the shard at its last observation."""
        num_envs = self._shard_sizes[shard_index]
        last_observation = _select_rows(self._last_observation, self._shard_slices[shard_index])
        print(f"An environment worker was lost; its {num_envs} environments start again", file=sys.stderr)
        self._lost_actor_count += 1
        first_seed = derive_seed(self._seed, self._lost_actor_count)
        self.actors[shard_index] = self._start_actor(shard_index)
        self._send_curriculum_levels(shard_index)
        observation = ray.get(
            self.actors[shard_index].reset.remote(list(range(first_seed, first_seed + num_envs)), True),
            timeout=TIMEOUT_SECONDS,
        )
        final_observations, all_true = np.array([None] * num_envs), np.ones(num_envs, bool)
        final_observations[:] = [_select_rows(last_observation, env_index) for env_index in range(num_envs)]
        zeros = {key: np.zeros(num_envs, bool) for key in getattr(self, "_info_keys", ())}
        info = zeros | {
            "final_obs": final_observations,
            "_final_obs": all_true,
            "final_info": zeros,
            "_final_info": all_true,
        }
        return observation, np.zeros(num_envs), ~all_true, all_true, info

    def close_extras(self, **kwargs: Any) -> None:
        for actor in self.actors:
            ray.kill(actor)
