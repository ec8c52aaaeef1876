"""Writes a LeRobot dataset. Its Parquet files are complete only after `close`."""

import math
from pathlib import Path
from typing import Any

import datasets
import gymnasium as gym
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from maniploco_envs.core.spaces import ActionPacking

from ..algorithms.environment import PLAIN, as_dict
from .episode import Episode

OUTCOME_DTYPES = {"next.reward": "float32", "next.done": "bool", "next.success": "bool"}


def _describe_observation(key: str, space: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the feature of an observation key. Any but an image is flattened."""
    if space.dtype == np.uint8 and len(space.shape) == 3:
        feature = {"dtype": "image", "shape": space.shape, "names": ["height", "width", "channels"]}
        return f"observation.images.{key.removesuffix('_image')}", feature
    name = "state" if key == PLAIN else key
    return f"observation.{name}", {"dtype": "float32", "shape": (math.prod(space.shape),), "names": None}


class LeRobotWriter:
    def __init__(self, env: gym.Env, directory: Path, description: str) -> None:
        self._task = description
        self._observations = {
            key: _describe_observation(key, space) for key, space in as_dict(env.observation_space).items()
        }
        space: Any = env.action_space
        self._packing = ActionPacking(space) if isinstance(space, gym.spaces.Dict) else None
        slices = self._packing.slices if self._packing else {"action": slice(0, math.prod(space.shape))}
        names = [f"{group}_{index}" for group, part in slices.items() for index in range(part.stop - part.start)]
        features = dict(self._observations.values())
        features["action"] = {"dtype": "float32", "shape": (len(names),), "names": names}
        features |= {name: {"dtype": dtype, "shape": (1,), "names": None} for name, dtype in OUTCOME_DTYPES.items()}
        if directory.exists():
            directory.rmdir()  # it is empty, and LeRobot insists on creating it
        self._dataset = LeRobotDataset.create(
            f"maniploco/{directory.name}", env.metadata["render_fps"], features, directory, use_videos=False
        )

    def write_episode(self, episode: Episode) -> None:
        for step, (action, reward) in enumerate(zip(episode.actions, episode.rewards, strict=True)):
            observation, is_last = as_dict(episode.observations[step]), step == len(episode.actions) - 1
            frame = {
                name: observation[key] if feature["dtype"] == "image" else np.ravel(observation[key]).astype(np.float32)
                for key, (name, feature) in self._observations.items()
            }
            frame["action"] = np.ravel(self._packing.pack(action, ()) if self._packing else action).astype(np.float32)
            outcomes = zip(OUTCOME_DTYPES.items(), (reward, is_last, is_last and episode.is_success), strict=True)
            frame |= {name: np.array([value], dtype) for (name, dtype), value in outcomes}
            self._dataset.add_frame(frame | {"task": self._task})
        shows_progress = not datasets.are_progress_bars_disabled()
        datasets.disable_progress_bars()  # there would be one for each episode
        try:
            self._dataset.save_episode()
        finally:
            if shows_progress:
                datasets.enable_progress_bars()

    def close(self) -> None:
        self._dataset.finalize()
