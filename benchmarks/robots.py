"""Trains each robot of the extra [robots] with the default preset, scores it, and times its environment."""

import sys
from functools import partial
from pathlib import Path
from typing import Any, Literal

from jobs import build_untrained_script
from throughput import LEGGED, measure_interleaved, open_step_case
from training_runs import train_or_exit

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.results import load_rows, save_results
from maniploco_envs.robots.catalog import ROBOTS, get_quadruped

STEPS = {"go2-z1": 8_000_000, "b1-z1": 8_000_000, "b1-xarm7": 8_000_000, "go2": 2_000_000}
BASELINE_EPISODES = 30


def score_robot(robot: str, directory: Path, episodes: int, seed: int) -> dict[str, Any]:
    """Train in `directory`, unless its run is finished, and score the policy and the baselines in PyBullet."""
    train_or_exit("wholebody", directory, "--env", f"robot={robot}", "--steps", str(STEPS[robot]))
    agent = maniploco_agents.load(directory)
    return {
        "steps": STEPS[robot],
        "arm_length": get_quadruped(robot).arm.length,
        "trained": maniploco_agents.evaluate(agent, episodes, seed),
        "untrained": maniploco_agents.evaluate(build_untrained_agent(agent.config), BASELINE_EPISODES, seed),
        "controller": maniploco_agents.evaluate("controller", BASELINE_EPISODES, seed, robot=robot),
    }


def main(
    only: tuple[Literal[*STEPS, "pick", "speed"], ...] = (*STEPS, "pick", "speed"),
    episodes: int = 100,
    seed: int = 1_000_000,
    runs: Path = Path("runs/robots"),
    out: Path | None = None,
) -> None:
    """Print the scores of each robot, the pick script's success with go2-z1, and the speeds.

    Args:
        runs: The directory of the training runs, which are resumed.
        out: A JSON file for the results. Its entries outside `only` are kept.
    """
    rows = load_rows(out)
    for name in only:
        if name == "pick":
            rows[name] = maniploco_agents.evaluate("legged-pick", episodes, seed, robot="go2-z1")
            untrained = build_untrained_script("legged-pick", "wholebody-hints")
            rows[name]["untrained"] = maniploco_agents.evaluate(untrained, BASELINE_EPISODES, seed, robot="go2-z1")
        elif name == "speed":
            open_case = partial(open_step_case, LEGGED, 256, scale=0.25, engine="mujoco")
            rows[name] = measure_interleaved({robot: partial(open_case, robot=robot) for robot in ROBOTS}, 6.0)
        else:
            rows[name] = score_robot(name, runs / name, episodes, seed)
        print(name, rows[name], flush=True)
        save_results(out, rows=rows)


if __name__ == "__main__":
    sys.exit(run_script(main))
