"""A Gymnasium wrapper that writes each finished episode to a dataset."""

import copy
import os
import pkgutil
import threading
from pathlib import Path
from typing import Any

import gymnasium as gym

from maniploco_envs import TASKS
from maniploco_envs.registry import find_task_name
from maniploco_envs.validation import UsageError, check_choice

from ..episodes import get_outcome
from ..interrupts import defer_interrupts
from .episode import DatasetWriter, Episode

WRITERS = {"minari": "minari_writer:MinariWriter", "lerobot": "lerobot_writer:LeRobotWriter"}


class RecordDataset(gym.Wrapper):
    """Holds one episode in memory. An unfinished one is dropped by `reset` and `close`.

    Args:
        env: A single environment.
        directory: The dataset's directory, which must be new or empty. It is created with the first episode.
        format: "minari" or "lerobot".
        successes_only: Whether to drop each episode that fails, or that terminates on a task without success.

    Attributes:
        episode_count: The episodes that have been written.
    """

    def __init__(
        self, env: gym.Env, directory: str | os.PathLike, format: str = "minari", successes_only: bool = False
    ) -> None:
        super().__init__(env)
        self._directory = Path(directory).resolve()  # Minari mishandles a relative path
        if self._directory.exists() and (self._directory.is_file() or any(self._directory.iterdir())):
            raise FileExistsError(f"{directory} exists and is not an empty directory; choose another")
        try:
            self._writer_class = pkgutil.resolve_name(
                f"{__package__}.{WRITERS[check_choice('format', format, WRITERS)]}"
            )
        except ImportError as error:
            raise UsageError(f"the format {format} needs pip install 'maniploco[datasets]': {error}") from None
        self._successes_only = successes_only
        self._writer: DatasetWriter | None = None
        self._episode: Episode | None = None
        self.episode_count = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = Episode(seed, [copy.deepcopy(observation)])
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if episode := self._episode:
            episode.observations.append(copy.deepcopy(observation))
            episode.actions.append(copy.deepcopy(action))
            episode.rewards.append(float(reward))
            episode.is_terminated, episode.is_success = bool(terminated), bool(get_outcome(info, terminated)[1])
            if terminated or truncated:
                self.end_episode()
        return result

    def end_episode(self) -> None:
        """Write the current episode, if it has a step. An interrupt waits until it is written."""
        episode, self._episode = self._episode, None
        if episode is None or not episode.actions or (self._successes_only and not episode.is_success):
            return
        with defer_interrupts(stop_request := threading.Event()):
            self._writer = self._writer or self._writer_class(self.env, self._directory, self._describe_task())
            self._writer.write_episode(episode)
            self.episode_count += 1
        if stop_request.is_set():
            raise KeyboardInterrupt

    def close(self) -> None:
        writer, self._writer, self._episode = self._writer, None, None
        try:
            if writer:
                with defer_interrupts(threading.Event()):
                    writer.close()
        finally:
            super().close()

    def _describe_task(self) -> str:
        env_id = self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__
        return TASKS[name].summary if (name := find_task_name(env_id)) else env_id
