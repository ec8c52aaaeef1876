"""Records the episodes of a policy, or of commands that it follows."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from maniploco_envs import validation
from maniploco_envs.commanding.wrappers import Commanded

from ..inference.agent import Policy, bind_policy
from ..inference.evaluation import get_evaluation_keywords
from ..interrupts import defer_interrupts
from .wrapper import RecordDataset

MAX_CONSECUTIVE_DROPS = 50
KEY_RELEASE_SECONDS = 0.1

CommandSource = Callable[[Commanded], Iterable[dict[str, Any]]]


def _run_policy(agent: Policy, env: gym.Env, seed: int) -> Iterator[None]:
    observation, state, is_first_step, has_ended = env.reset(seed=seed)[0], None, True, False
    while not has_ended:
        action, state = agent.predict(observation, state, np.array([is_first_step]), deterministic=True)
        observation, _, terminated, truncated, _ = env.step(action)
        is_first_step, has_ended = False, terminated or truncated
        yield


def _run_commands(source: CommandSource, env: Commanded, seed: int) -> Iterator[None]:
    env.reset(seed=seed)
    for command in source(env):
        terminated = env.step(command)[2]
        yield
        if terminated:
            return
    time.sleep(KEY_RELEASE_SECONDS)  # the key that ended this episode must not end the next


def record_demonstrations(
    agent: Policy,
    directory: Path,
    episodes: int,
    format: str,
    *,
    seed: int,
    successes_only: bool,
    source: CommandSource | None,
    env_keywords: dict[str, Any],
) -> None:
    """Write `episodes` episodes, on seeds from `seed`. Ctrl-C and SIGTERM keep the finished ones.

    With a command `source` there is no time limit, and the stored actions are still the environment's own.
    """
    validation.check_integer("episodes", episodes, 1)
    validation.check_integer("seed", seed, 0)
    kwargs: dict[str, Any] = get_evaluation_keywords(agent, env_keywords) | (
        {"max_episode_steps": -1} if source else {}
    )
    with (
        gym.make(agent.config.env_id, **kwargs) as env,
        defer_interrupts(stop_request := threading.Event()),
        RecordDataset(env, directory, format, successes_only) as recorder,
    ):
        agent, drop_count = bind_policy(agent, env), 0
        commanded = Commanded(recorder, getattr(agent, "low_level_policy", agent)) if source else None
        try:
            while (count := recorder.episode_count) < episodes:
                steps = (
                    _run_commands(source, commanded, seed)
                    if source and commanded
                    else _run_policy(agent, recorder, seed)
                )
                for _ in steps:
                    if stop_request.is_set():
                        raise KeyboardInterrupt
                recorder.end_episode()
                seed, drop_count = seed + 1, 0 if recorder.episode_count > count else drop_count + 1
                if drop_count == MAX_CONSECUTIVE_DROPS:
                    raise RuntimeError(f"{drop_count} episodes in a row were empty or failed, so the recording stopped")
        finally:
            if recorder.episode_count:
                print(f"Saved {recorder.episode_count:,} of {episodes:,} episodes in {directory}", file=sys.stderr)
