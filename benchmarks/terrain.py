"""Scores the shipped terrain policy and a run of the world-frame recipe in PyBullet, and times the terrain."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from throughput import LEGGED, measure_interleaved, open_step_case
from training_runs import train_or_exit

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.comparison.latent import LatentRecorder, freeze_latent
from maniploco_agents.inference.agent import Agent
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.results import load_rows, save_results
from maniploco_envs import TASKS

TERRAIN = TASKS["wholebody-terrain"].id
TERRAIN_TYPES = ("rough", "slope", "stairs", "boxes")
BASELINE_EPISODES = 32
CLIMB_SPEED = 0.5  # m/s
CLIMB_KEYWORDS: dict[str, Any] = {
    "terrain": {"type": "stairs", "step_height": 0.1},
    "commands": {"vx": CLIMB_SPEED, "vy": 0, "yaw_rate": 0, "stand": 0},
}
MIN_CLIMB_DISTANCE = 3.5  # m along the stairs in an episode of 10 s: 70% of the command, and 11 steps
PARTS = ("mix", "types", "stairs", "latent", "world", "speed")


def score_stairs(agent: Any, episodes: int, seed: int) -> dict[str, Any]:
    """Return how often an episode covers MIN_CLIMB_DISTANCE without a fall, upward and downward."""
    distances: dict[str, list[float]] = {"up": [], "down": []}
    is_upward: dict[int, bool] = {}

    def watch(env: Any, _: Any, counted: np.ndarray) -> None:
        signals, steps = env.unwrapped.batch.task.signals, env.unwrapped.episode_steps
        for index in np.flatnonzero(counted).tolist():
            if steps[index] == 1:
                is_upward[index] = abs(signals.base_quat[index, 0]) > 0.7
            if signals.fallen[index] or steps[index] == env.unwrapped.max_episode_steps:
                distance = signals.base_pos[index, 0] * (1 if is_upward[index] else -1)
                distances["up" if is_upward[index] else "down"].append(0.0 if signals.fallen[index] else distance)

    maniploco_agents.evaluate(agent, episodes, seed, watch, **CLIMB_KEYWORDS)
    return {
        name: {
            "episodes": len(values),
            "success": float(np.mean(np.greater(values, MIN_CLIMB_DISTANCE))),
            "median_distance": float(np.median(values)),
        }
        for name, values in distances.items()
    }


def score_frozen_latent(agent: Agent, episodes: int, seed: int) -> dict[str, float]:
    """Score `agent` with its latent fixed at its mean over other episodes, in MuJoCo."""
    recorder = LatentRecorder(agent.model.policy)
    maniploco_agents.evaluate(agent, BASELINE_EPISODES, seed + 2 * episodes, recorder, engine="mujoco", privileged=True)
    return maniploco_agents.evaluate(freeze_latent(agent, recorder.get_samples("estimate").mean(0)), episodes, seed)


def score_with_baseline(agent: Agent, episodes: int, seed: int) -> dict[str, Any]:
    return {
        "trained": maniploco_agents.evaluate(agent, episodes, seed),
        "untrained": maniploco_agents.evaluate(build_untrained_agent(agent.config), BASELINE_EPISODES, seed),
    }


def score_world_recipe(directory: Path, episodes: int, seed: int) -> dict[str, Any]:
    """Train in `directory`, unless its run is finished, and score the policy."""
    train_or_exit("wholebody", directory, "--config", "world")
    return score_with_baseline(maniploco_agents.load(directory), episodes, seed)


def measure_speeds() -> dict[str, float]:
    open_case = partial(open_step_case, num_envs=256, scale=0.25, engine="mujoco")
    cases = {"flat": partial(open_case, LEGGED), "mixed": partial(open_case, TERRAIN)}
    return measure_interleaved(cases | {name: partial(open_case, TERRAIN, terrain=name) for name in TERRAIN_TYPES}, 4.5)


def main(
    only: tuple[Literal[*PARTS], ...] = PARTS,
    policy: str = "wholebody-terrain",
    episodes: int = 200,
    seed: int = 1_000_000,
    world_run: Path = Path("runs/world"),
    out: Path | None = None,
) -> None:
    """Print the results.

    Args:
        episodes: For the mix. The other parts have a half or a quarter as many.
        world_run: The directory of the world-frame run, which is trained or resumed.
        out: A JSON file for the results. Its entries outside `only` are kept.
    """
    load, evaluate = partial(maniploco_agents.load, policy), maniploco_agents.evaluate
    parts: dict[str, Callable[[], Any]] = {
        "mix": lambda: score_with_baseline(load(), episodes, seed),
        "types": lambda: {name: evaluate(load(), episodes // 4, seed, terrain=name) for name in TERRAIN_TYPES},
        "stairs": lambda: score_stairs(load(), episodes // 2, seed),
        "latent": lambda: score_frozen_latent(load(), episodes // 2, seed),
        "world": lambda: score_world_recipe(world_run, episodes // 2, seed),
        "speed": measure_speeds,
    }
    rows = load_rows(out)
    for name in only:
        rows[name] = parts[name]()
        print(name, rows[name], flush=True)
        save_results(out, rows=rows)


if __name__ == "__main__":
    sys.exit(run_script(main))
