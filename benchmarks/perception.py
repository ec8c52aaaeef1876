"""Scores a pose estimator on unseen renders, or the shipped picking policy on that estimator's output."""

import sys
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np
import publish

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.comparison.report import format_markdown
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.pose_estimation.scoring import Trial, summarise_trials, trials
from maniploco_agents.runs.results import save_results
from maniploco_envs.core.fields import build_record_dtype
from maniploco_envs.perception.estimator import SHIPPED, load_estimator
from maniploco_envs.tasks.husky.observations import FIELDS
from maniploco_envs.tasks.husky.options import NAMES

DISTANCE_RANGES = ((0.0, 1.0), (1.0, 1.5), (1.5, 3.0))
UNTRAINED_EPISODES = 20
MIN_VISIBLE_FRACTION = 0.5  # of the object, for a frame to count as visible
MIN_BASE_SPEED = 0.05  # m/s
MIN_ARM_SPEED = 0.1  # rad/s of any joint


def score_frames(estimator_name: str, frame_count: int, seed: int) -> dict[str, Any]:
    estimator = load_estimator(estimator_name)
    head, wrist, absent = (
        list(trials(estimator, frame_count // divisor, seed + index, **kind))
        for index, (divisor, kind) in enumerate(((1, {}), (5, {"wrist": True}), (5, {"absent": True})))
    )

    def select_visible(name: str | None, low: float, high: float) -> list[Trial]:
        return [
            t for t in head if name in (None, t.name) and low < t.distance <= high and t.visible >= MIN_VISIBLE_FRACTION
        ]

    groups = {
        f"{name or 'all'}, {low:g} to {high:g} m": select_visible(name, low, high)
        for name in (*NAMES, None)
        for low, high in DISTANCE_RANGES
    }
    groups |= {
        "all, within 1.5 m": select_visible(None, 0, 1.5),
        "within 1.5 m, hidden ones too": [trial for trial in head if trial.distance <= 1.5],
        "10% to 50% shown": [trial for trial in head if 0.1 <= trial.visible < MIN_VISIBLE_FRACTION],
        "wrist camera": [trial for trial in wrist if trial.visible >= MIN_VISIBLE_FRACTION],
        "object absent": absent,
    }
    results = {name: summarise_trials(scored) for name, scored in groups.items() if scored}
    return {name: {key: each if each < np.inf else None for key, each in row.items()} for name, row in results.items()}


def _evaluate_picking(agent: maniploco_agents.Agent, episodes: int, seed: int, **kwargs: Any) -> dict[str, float]:
    errors, is_moving_together = [], []

    def watch(env: Any, observation: Any, counted: np.ndarray) -> None:
        observed, task = observation["state"].view(build_record_dtype(FIELDS))[counted, 0], env.unwrapped.batch.task
        errors.extend(
            np.linalg.norm(observed["object_in_base"] - task.env_states["sensors"]["object_in_base"][counted], axis=1)
        )
        is_moving_together.extend(
            (np.abs(observed["base_speed"][:, 0]) > MIN_BASE_SPEED)
            & (np.abs(observed["arm_joint_vel"]).max(1) > MIN_ARM_SPEED)
        )

    start_time = time.process_time()
    scores = maniploco_agents.evaluate(agent, episodes, seed, watch, num_workers=1, **kwargs)
    return scores | {
        "median_error": float(np.median(errors)),
        "moving_together": float(np.mean(is_moving_together)),
        "seconds_per_step": (time.process_time() - start_time) / len(errors),
    }


def score_picking(estimator: str, episodes: int, seed: int) -> dict[str, Any]:
    camera = {"perception": "camera", "estimator": estimator}
    sources = {"state": {}, "head camera": camera, "both cameras": camera | {"wrist_camera": True}}
    agent = maniploco_agents.load("husky")
    untrained = build_untrained_agent(agent.config)
    return {
        name: _evaluate_picking(agent, episodes, seed, **kwargs)
        | {"untrained": maniploco_agents.evaluate(untrained, UNTRAINED_EPISODES, seed, num_workers=1, **kwargs)}
        for name, kwargs in sources.items()
    }


def main(
    what: Literal["frames", "picking"],
    /,
    estimator: str = SHIPPED,
    frames: int = 2100,
    episodes: int = 200,
    seed: int = 1_000_000,
    out: Path | None = None,
) -> None:
    """Print the table of `what`.

    Args:
        what: frames or picking.
        estimator: A directory from `maniploco train-estimator`.
        frames: From the head camera.
        out: A JSON file for the results.
    """
    results = {
        "results": score_frames(estimator, frames, seed)
        if what == "frames"
        else score_picking(estimator, episodes, seed)
    }
    save_results(out, **results)
    print(format_markdown(getattr(publish, what)(results)))


if __name__ == "__main__":
    sys.exit(run_script(main))
