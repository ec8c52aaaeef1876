"""Times the engine "warp" in one run: its bare physics, the vector environment, training, and mjlab."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
import warp as wp
from training_speed import measure_training_speed

from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.results import save_results
from maniploco_agents.vec_env import stagger_episodes
from maniploco_envs.physics.warp.graph import Graph

ENV_ID = "maniploco/WholeBodyTracking-v1"
PEER_SCRIPT = Path(__file__).with_name("mjlab_peer.py")
ACTION_SCALE = 0.15
ROLLOUT_STEPS = 24  # as in mjlab
TRAINING_ITERATIONS = 16


def measure_rate(step: Callable[[int], Any], step_count: int) -> float:
    """Return the calls of `step` per second, in the second of two rounds."""
    times = []
    for _ in range(2):
        for index in range(step_count):
            step(index)
        wp.synchronize()
        times.append(time.perf_counter())
    return step_count / (times[1] - times[0])


def measure_env_speeds(num_envs: int, device: str, step_count: int) -> dict[str, float]:
    """The bare physics replays the joint targets of the environment's random actions, with no resets."""
    with closing(gym.make_vec(ENV_ID, num_envs, engine="warp", device=device)) as envs:
        spaces: Any = envs.action_space
        physics = envs.unwrapped.batch.physics  # type: ignore[attr-defined]
        actions = [
            {key: ACTION_SCALE * (2 * torch.rand(each.shape, device=device) - 1) for key, each in spaces.items()}
            for _ in range(step_count)
        ]
        envs.reset(seed=0)
        stagger_episodes(envs, 0)
        env_rate = measure_rate(lambda index: envs.step(actions[index]), step_count)
        controls, targets = wp.to_torch(physics.data.ctrl), []
        for action in actions:
            envs.step(action)
            targets.append(controls.clone())
        graph = Graph(physics.queue_physics, physics.device)

        def step_physics(index: int) -> None:
            controls.copy_(targets[index])
            graph.run()

        return {"bare": num_envs * measure_rate(step_physics, step_count), "env": num_envs * env_rate}


def measure_peer_speeds(python: str, num_envs: int, step_count: int) -> dict[str, float]:
    command = [python, str(PEER_SCRIPT), str(num_envs), str(ACTION_SCALE), str(step_count)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {f"mjlab_{name}": speed for name, speed in json.loads(output.splitlines()[-1]).items()}


def main(
    sizes: tuple[int, ...] = (4096, 16384),
    device: str = "cuda",
    steps: int = 200,
    mjlab_python: str | None = None,
    out: Path | None = None,
) -> None:
    """Print control steps per second, for each number of environments in `sizes`.

    Args:
        steps: The timed steps of each environment, after as many to warm up.
        mjlab_python: The interpreter of a virtual environment with mjlab, which pins another MuJoCo.
        out: A JSON file for the results.
    """
    rows = {}
    for num_envs in sizes:
        row = measure_env_speeds(num_envs, device, steps)
        budget = {"steps": TRAINING_ITERATIONS * num_envs * ROLLOUT_STEPS, "settings": {"n_steps": ROLLOUT_STEPS}}
        row["training"] = measure_training_speed("wholebody", device, engine="warp", num_envs=num_envs, **budget)
        row |= measure_peer_speeds(mjlab_python, num_envs, steps) if mjlab_python else {}
        rows[num_envs] = {name: round(speed) for name, speed in row.items()}
        print(num_envs, rows[num_envs], flush=True)
        save_results(out, rows=rows, device=torch.cuda.get_device_name(device) if device != "cpu" else "cpu")


if __name__ == "__main__":
    sys.exit(run_script(main))
