"""Scores an agent over seeded episodes."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from maniploco_envs import validation
from maniploco_envs.registry import find_task_name
from maniploco_envs.validation import merge_tables

from ..episodes import get_outcome
from ..vec_env import make_gym_vec
from .agent import Policy, bind_policy
from .loading import as_policy

MAX_ENVS = {"pybullet": 32, "mujoco": 256, "warp": 1024}


def get_evaluation_keywords(agent: Policy, overrides: dict[str, Any]) -> dict[str, Any]:
    kwargs = merge_tables(agent.env_kwargs, overrides)
    if not find_task_name(agent.config.env_id):
        kwargs.pop("engine", None)
    return kwargs


class EpisodeStatistics:
    """Accumulates the per-step mean of each numeric `info` value, and the success or survival rate."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._steps = self.episodes = self._success_count = 0
        self._outcome = "survival"

    def add(self, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any], counted: Any = True) -> None:
        """Add one step of a single environment, or of those in a batch that the mask `counted` selects."""
        ended = np.logical_or(terminated, truncated) & counted
        self._steps += int(np.count_nonzero(counted))
        self.episodes += int(np.count_nonzero(ended))
        outcome, outcomes = get_outcome(info, terminated)
        if outcome == "success":  # some environments report it only in an episode's last step
            self._outcome = outcome
        self._success_count += int(np.count_nonzero(ended & outcomes))
        for name, values in (info | {"return": reward}).items():
            if name[0] != "_" and name != "is_success" and "/" not in name and np.asarray(values).dtype.kind in "fiub":
                self._sums[name] += float(np.dot(np.asarray(values, float), counted))

    def end(self, info: dict[str, Any]) -> None:
        """Count an episode that the caller ended, after the step that returned `info`."""
        self.episodes += 1
        self._success_count += bool(get_outcome(info, False)[1])

    def result(self) -> dict[str, float]:
        means = {
            name: total / (max(self.episodes, 1) if name == "return" else self._steps)
            for name, total in self._sums.items()
        }
        if "arrived" in means:  # the mean over the steps after arrival; with none, there is no such error
            error = means.pop("arrived_position_error")
            means |= {"arrived_position_error": error / means["arrived"]} if means["arrived"] else {}
        scores = {
            self._outcome: self._success_count / max(self.episodes, 1),
            "episode_length": self._steps / max(self.episodes, 1),
            **means,
        }
        return {"episodes": self.episodes} | {name: float(value) for name, value in scores.items()}


def evaluate(
    agent: Any,
    episodes: int = 100,
    seed: int = 0,
    watch: Callable[[VectorEnv, Any, np.ndarray], None] | None = None,
    **env_kwargs: Any,
) -> dict[str, float]:
    """Return the success or survival rate, the mean return, and the mean of each metric over all steps.

    Args:
        agent: An agent, or anything that `load` takes.
        episodes: The number of episodes.
        seed: Episode `k` is the one that `reset(seed=seed + k)` starts.
        watch: Called after each step with the vector environment, its observation, and a mask of the environments
            whose episodes are scored.
        **env_kwargs: Keywords that are merged into the agent's own. The default engine is PyBullet.
    """
    agent = as_policy(agent)
    validation.check_integer("episodes", episodes, 1)
    validation.check_integer("seed", seed, 0)
    max_envs = MAX_ENVS.get(env_kwargs.get("engine", "pybullet"), 1)
    num_envs = math.ceil(episodes / math.ceil(episodes / max_envs))
    statistics, started_count, state = EpisodeStatistics(), num_envs, None
    counted, ended = np.ones(num_envs, bool), np.ones(num_envs, bool)
    with closing(
        make_gym_vec(
            agent.config.env_id, num_envs, AutoresetMode.DISABLED, **get_evaluation_keywords(agent, env_kwargs)
        )
    ) as env:
        agent = bind_policy(agent, env)
        observation, _ = env.reset(seed=seed)
        while statistics.episodes < episodes:
            action, state = agent.predict(observation, state, ended, deterministic=True)
            observation, reward, terminated, truncated, info = env.step(action)
            statistics.add(reward, terminated, truncated, info, counted)
            if watch:
                watch(env, observation, counted)
            if (ended := terminated | truncated).any():
                seeds: list[Any] = [None] * num_envs
                for env_index in np.flatnonzero(ended):
                    seeds[env_index], counted[env_index] = seed + started_count, started_count < episodes
                    started_count += 1
                observation, _ = env.reset(seed=seeds, options={"reset_mask": ended})  # type: ignore[arg-type]
    return statistics.result()
