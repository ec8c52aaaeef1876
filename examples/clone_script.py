"""Behaviour cloning: record the Husky's script as a Minari dataset, and fit a network to that dataset.

python clone_script.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
import torch
from torch import nn

from maniploco_agents import RecordDataset
from maniploco_envs.core.spaces import ActionPacking
from maniploco_envs.tasks.husky.scripted import scripted_action


def run_episode(env: gym.Env, policy: Callable[[Any], Any], seed: int) -> bool:
    observation, _ = env.reset(seed=seed)
    while True:
        observation, _, terminated, truncated, info = env.step(policy(observation))
        if terminated or truncated:
            return bool(info["is_success"])


def record_script(directory: Path, episodes: int) -> None:
    with RecordDataset(gym.make("maniploco/HuskyPick-v0", engine="mujoco"), directory, successes_only=True) as env:
        for seed in range(episodes):
            run_episode(env, scripted_action, seed)


def fit_policy(dataset: minari.MinariDataset, updates: int) -> Callable[[Any], Any]:
    packing, episodes = ActionPacking(dataset.action_space), list(dataset.iterate_episodes())
    states = torch.tensor(np.concatenate([each.observations["state"][:-1] for each in episodes]))
    actions = torch.tensor(np.concatenate([packing.pack(each.actions, (len(each),)) for each in episodes])).float()
    mean, std = states.mean(0), states.std(0) + 0.01
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(states.shape[1], 128), nn.ELU(), nn.Linear(128, 128), nn.ELU(), nn.Linear(128, packing.width)
    )
    optimizer = torch.optim.Adam(network.parameters(), 5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for indices in torch.randint(len(states), (updates, 128)):
        optimizer.zero_grad()
        nn.functional.l1_loss(network((states[indices] - mean) / std), actions[indices]).backward()
        optimizer.step()
        schedule.step()

    def predict(observation: Any) -> Any:
        return packing.unpack(network((torch.tensor(observation["state"]) - mean) / std).detach().clamp(-1, 1).numpy())

    return predict


def clone_script(episodes: int = 200, updates: int = 5000, test_episodes: int = 50) -> float:
    """Return the clone's success rate, on seeds that the dataset does not have."""
    with tempfile.TemporaryDirectory() as directory:
        record_script(Path(directory), episodes)
        dataset = minari.MinariDataset(Path(directory, "data"))
        policy = fit_policy(dataset, updates)
        with dataset.recover_environment() as env:
            return float(np.mean([run_episode(env, policy, episodes + index) for index in range(test_episodes)]))


if __name__ == "__main__":
    print(f"success {clone_script():.0%}")
