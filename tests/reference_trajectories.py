"""Records one short trajectory for each id and engine. Run this file to store them again after a deliberate change."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from maniploco_envs.registry import find_dict_id, get_flat_id
from maniploco_envs.validation import CPU_ENGINES

PATH = Path(__file__).with_name("fixtures") / "reference_trajectories.npz"
STEP_COUNT = 8
IDS = [each for each in gym.registry if each.startswith("maniploco/") and each == find_dict_id(each)]


def record_trajectory(env_id, engine):
    """Return one row for each step: the flat observation, with privileged values, and then the reward."""
    with gym.make(get_flat_id(env_id), engine=engine, privileged=True) as env:
        rows = [np.append(env.reset(seed=0)[0], 0)]
        for step in range(STEP_COUNT):
            action = 0.3 * np.sin(step / 2 + np.arange(env.action_space.shape[0]))
            rows.append(np.append(*env.step(action)[:2]))
    return np.array(rows, np.float32)


if __name__ == "__main__":
    np.savez_compressed(
        PATH, **{f"{each} {engine}": record_trajectory(each, engine) for each in IDS for engine in CPU_ENGINES}
    )
