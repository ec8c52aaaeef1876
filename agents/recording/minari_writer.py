"""Writes a Minari dataset. The HDF5 file is closed after each episode, so a killed process loses no earlier one."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from .episode import Episode


def _stack_steps(steps: list[Any], space: Any) -> Any:
    if isinstance(space, Mapping):
        return {key: _stack_steps([step[key] for step in steps], member) for key, member in space.items()}
    return np.asarray(steps, space.dtype)


class MinariWriter:
    def __init__(self, env: gym.Env, directory: Path, description: str) -> None:
        self._spaces = env.observation_space, env.action_space
        spec = env.spec and dataclasses.replace(
            env.spec, kwargs={key: value for key, value in env.spec.kwargs.items() if key != "render_mode"}
        )
        directory.mkdir(parents=True, exist_ok=True)
        self._storage = MinariStorage.new(directory / "data", *self._spaces, spec, "hdf5", jpeg_encoding=False)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", directory.name)
        dataset_id = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
        self._storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, "description": description}
        )

    def write_episode(self, episode: Episode) -> None:
        is_last = np.arange(len(episode.actions)) == len(episode.actions) - 1
        buffer = EpisodeBuffer(
            seed=episode.seed,
            observations=_stack_steps(episode.observations, self._spaces[0]),
            actions=_stack_steps(episode.actions, self._spaces[1]),
            rewards=np.array(episode.rewards),
            terminations=is_last & episode.is_terminated,
            truncations=is_last & (not episode.is_terminated),
            infos={"is_success": np.append(False, is_last & episode.is_success)},  # the first is the reset's
        )
        self._storage.update_episodes([buffer])

    def close(self) -> None:
        pass
