"""Checks every task's outputs, on both CPU engines, under random and saturated actions and the test ranges."""

import gc
import itertools
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.results import save_results
from maniploco_envs import TASKS

STRESS_KEYWORDS = {"dynamics": "test", "pushes": [0, 1], "sensor_noise": [0, 1], "action_delay": [0, 0.04]}
KEYWORDS = {
    "wholebody": STRESS_KEYWORDS | {"commands": "test"},
    "husky": {"desk_height": [0.1, 0.4], "near_starts": 0.5},
    "husky-transport": {"desk_height": [0.1, 0.4]},
}
NUM_ENVS = {"pybullet": 8, "mujoco": 64}
STEP_FRACTIONS = {"pybullet": 0.002, "mujoco": 0.008}  # of the steps, for each task
MAIN_CASE = ("wholebody", "mujoco", 100)  # the rest go to what training uses, which is also the quickest
HOLD_STEPS = 5
WARM_UP_FRACTION = 0.25
MAX_MEMORY_GROWTH = 0.05


def get_resident_bytes() -> int:
    gc.collect()
    return sum(each.memory_info().rss for each in (psutil.Process(), *psutil.Process().children()))


def run_soak(task: str, engine: str, physics_rate: int | None, steps: int, seed: int) -> dict[str, Any]:
    """Return error counts and memory growth. Half of the environments hold saturated actions; the rest are random."""
    num_envs, rng, kwargs = NUM_ENVS[engine], np.random.default_rng(seed), KEYWORDS.get(task, STRESS_KEYWORDS)
    statistics = {"steps": 0, "resets": 0, "non_finite": 0, "outside_space": 0, "diverged": 0}
    batch_step_count = -(-steps // num_envs)
    options = {"engine": engine, "privileged": True, "history": 2, "autoreset_mode": "SameStep"}
    options |= {"physics_rate": physics_rate} if physics_rate else {}
    with closing(gym.make_vec(TASKS[task].flat_id, num_envs, **options, **kwargs)) as env:
        env.reset(seed=seed)
        for step in range(batch_step_count):
            if step == int(WARM_UP_FRACTION * batch_step_count):
                initial_bytes = get_resident_bytes()
            actions = rng.uniform(-1, 1, env.action_space.shape)
            if step % HOLD_STEPS == 0:
                saturated_actions = np.sign(actions[::2])
            actions[::2] = saturated_actions
            observations, rewards, terminated, truncated, info = env.step(actions)
            ended, final_info = terminated | truncated, info.get("final_info", {})
            numbers = [values for key, values in (*info.items(), *final_info.items()) if "final" not in key]
            final_observations = info["final_obs"][ended] if ended.any() else ()
            statistics["steps"] += num_envs
            statistics["resets"] += int(ended.sum())
            statistics["non_finite"] += not np.isfinite([rewards, *numbers]).all()
            statistics["outside_space"] += observations not in env.observation_space
            statistics["outside_space"] += sum(each not in env.single_observation_space for each in final_observations)
            statistics["diverged"] += int(np.sum(final_info.get("diverged", 0)))
        return statistics | {"memory_growth": get_resident_bytes() / initial_bytes - 1}


def main(steps: int = 3_000_000, seed: int = 0, out: Path | None = None) -> int:
    """Return 1 if any case fails.

    Args:
        steps: In all.
        out: A JSON file for the results.
    """
    rows = {}
    fractions = {case: STEP_FRACTIONS[case[1]] for case in itertools.product(TASKS, NUM_ENVS, [None])}
    fractions[MAIN_CASE] = 1 - sum(fractions.values())
    for case, fraction in fractions.items():
        name = " ".join(map(str, filter(None, case)))
        rows[name] = row = run_soak(*case, max(1, round(fraction * steps)), seed)
        print(f"{name:24}", *(f"{key} {value:.3g}" for key, value in row.items()), flush=True)
    save_results(out, rows=rows)
    return any(
        row["non_finite"] or row["outside_space"] or row["memory_growth"] > MAX_MEMORY_GROWTH for row in rows.values()
    )


if __name__ == "__main__":
    sys.exit(run_script(main))
