"""Runs the shipped policies over ROS 2 topics against the simulator node, and times their stops when it is killed."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ros_rig import Rig

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.agent import Agent
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.inference.export import export
from maniploco_agents.runs.results import save_results
from maniploco_envs.math import geometry as g
from maniploco_envs.tasks.husky.options import PAPER_OBJECTS

Results = dict[str, list[dict[str, Any]]]

USE_SIM_TIME = "-p", "use_sim_time:=true"  # rendering an image can take longer than sensor_timeout


@contextmanager
def start_nodes(
    directory: Path, task: str, seed: int, *simulator_args: str, policy_args: tuple[str, ...] = ()
) -> Iterator[Rig]:
    with closing(Rig(directory)) as rig:
        rig.start("ros-policy", directory / f"{task}.onnx", *policy_args)
        rig.start("ros-simulator", task, "--seed", seed, *simulator_args)
        yield rig


def pick(directory: Path, seed: int) -> dict[str, Any]:
    with start_nodes(directory, "husky", seed) as rig:
        return rig.pick()


def pick_by_camera(directory: Path, seed: int) -> dict[str, Any]:
    name = PAPER_OBJECTS[seed % len(PAPER_OBJECTS)]
    simulator_args = "--env", f"object={name}", "--ros-args", "-p", "image_width:=512", *USE_SIM_TIME
    with start_nodes(directory, "husky", seed, *simulator_args, policy_args=("--ros-args", *USE_SIM_TIME)) as rig:
        rig.start("ros-estimator", name)
        return rig.pick()


def halt(directory: Path, seed: int) -> dict[str, Any]:
    with start_nodes(directory, "husky", seed) as rig:
        rig.enable()
        rig.pause(0.3)
        return {"seconds_to_stop": rig.seconds_to_stop("husky", lambda: rig.kill("ros-simulator")), "state": rig.state}


def walk(directory: Path, seed: int) -> dict[str, Any]:
    speed, yaw_rate, *goal = np.random.default_rng(seed).uniform((0.3, -0.6, 0.4, 0.1, -0.6), (0.9, 0.6, 0.6, 0.6, 0.6))
    with start_nodes(directory, "wholebody", seed) as rig:
        rig.enable()
        scores = rig.walk(speed, yaw_rate, g.from_spherical(g.vec(np.array(goal))), 6.0)
        scores |= {"still_running": rig.state == "running"}
        seconds = rig.seconds_to_stop("wholebody", lambda: rig.kill("ros-simulator"))
        return scores | {"seconds_to_stop": seconds, "state": rig.state}


TRIALS = {trial.__name__: trial for trial in (pick, pick_by_camera, halt, walk)}
PRINTED_KEYS = ("is_success", "still_running", "speed_error", "yaw_rate_error", "hand_error", "seconds_to_stop")


def run_trials(load_agent: Callable[[str], Agent], names: Iterable[str], seeds: range, suffix: str = "") -> Results:
    """Run each named trial on each seed, with the exports of `load_agent(task)`. `suffix` extends the results' keys."""
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for task in ("husky", "wholebody"):
            export(load_agent(task), Path(directory, f"{task}.onnx"))
        for name in names:
            results[name + suffix] = rows = [TRIALS[name](Path(directory), seed) for seed in seeds]
            for key in filter(rows[0].__contains__, PRINTED_KEYS):
                values = [row[key] for row in rows]
                print(f"{name + suffix:28}{key:18}mean {np.mean(values):.3f}, highest {max(values):.3f}", flush=True)
    return results


def load_untrained_agent(task: str) -> Agent:
    return build_untrained_agent(maniploco_agents.load(task).config)


def main(
    only: tuple[Literal[tuple(TRIALS)], ...] = tuple(TRIALS),
    trials: int = 20,
    untrained_trials: int = 3,
    seed: int = 1_000_000,
    out: Path | None = None,
) -> None:
    """Run the trials with the shipped policies and then with their untrained networks, and print the means.

    Args:
        trials: Of each kind.
        untrained_trials: Of each kind but `halt`, which does not depend on the network.
        out: A JSON file for the results.
    """
    results = run_trials(maniploco_agents.load, only, range(seed, seed + trials))
    names = [name for name in only if name != "halt"]
    results |= run_trials(load_untrained_agent, names, range(seed, seed + untrained_trials), ", untrained")
    save_results(out, **results)


if __name__ == "__main__":
    sys.exit(run_script(main))
