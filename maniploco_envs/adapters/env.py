"""One environment with Gymnasium's Env interface."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.batched_env import RENDER_MODES, BatchedEnv
from ..core.task import Task
from .base import BatchAdapter


class TaskEnv(BatchAdapter, gym.Env, gym.utils.EzPickle):
    """A copy or an unpickled one is a new environment with the same keywords, since two cannot share an engine."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(self, task: str | type[Task], flat: bool = False, **kwargs: Any) -> None:
        if "num_workers" in kwargs:
            raise ValueError("unknown keyword 'num_workers': only vector environments have workers")
        gym.utils.EzPickle.__init__(self, task, flat, **kwargs)
        BatchAdapter.__init__(self, BatchedEnv(task, 1, flat, **kwargs))
        self.observation_space = self.batch.observation_space
        self.action_space = self.batch.action_space

    @property
    def robot_state(self) -> dict[str, np.ndarray]:
        """The robot's true state in the world frame. docs/environments.md lists the keys."""
        return {name: array[0] for name, array in self.batch.get_robot_state().items()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        for key in options or ():
            raise ValueError(f"unknown reset option {key!r}: this environment takes none")
        batch = self.batch
        batch.task.max_episode_steps = self._find_time_limit()
        batch.seed([seed])
        super().reset(seed=None if seed is None else int(seed))
        batch.reset(batch.all_env_ids)
        self.display.update_window()
        return batch.get_observation(0), batch.build_info(batch.get_metrics().ravel().tolist())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = self.batch
        reward, terminated, metrics = batch.step(batch.pack_action(action, ()))
        self.display.update_window()
        info = batch.build_info(metrics.ravel().tolist())
        return batch.get_observation(0), reward.item(), terminated.item(), False, info

    def get_state(self) -> dict[str, Any]:
        """Return a picklable copy of all that later steps depend on, except the keywords and wrappers' counters."""
        return self.batch.get_state()

    def set_state(self, state: Mapping[str, Any]) -> Any:
        """Restore a result of `get_state`, from any environment with the same keywords. Return its observation."""
        self.batch.set_state(state)
        return self.batch.get_observation(0)

    def render(self) -> np.ndarray | None:
        return self.display.render_frame(0) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.batch.close()

    def _find_time_limit(self) -> float:
        """Return the limit of the TimeLimit wrappers that are calling `reset`. Gymnasium does not pass it inward."""
        limit, frame = math.inf, inspect.currentframe()
        while frame:
            caller = frame.f_locals.get("self") if frame.f_code.co_name == "reset" else None
            if isinstance(caller, gym.wrappers.TimeLimit) and caller.unwrapped is self:
                limit = min(limit, caller._max_episode_steps)
            frame = frame.f_back
        return limit
