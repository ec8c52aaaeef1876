"""Scores the scripts that do the legged jobs over the shipped tracking policy."""

import sys
from pathlib import Path
from typing import Any, Literal

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.directory import Run
from maniploco_agents.runs.results import load_rows, save_results
from maniploco_agents.scripted import ScriptedAgent
from maniploco_envs.commanding.scripts import SCRIPTS
from maniploco_envs.validation import Engine

SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    **{job: (f"legged-{job}", {}) for job in ("pick", "place", "press", "throw", "wipe")},
    "pick, near": ("legged-pick", {"near": True}),
    "pick, clutter": ("legged-pick", {"clutter": True}),
    "pick by camera": ("legged-pick", {"perception": "camera"}),
    "pick by camera, near": ("legged-pick", {"perception": "camera", "near": True}),
}


def build_untrained_script(task: str, policy: str = "wholebody") -> ScriptedAgent:
    """Return the script of `task` over the initial network of the shipped tracking policy `policy`."""
    return ScriptedAgent(task, SCRIPTS[task], build_untrained_agent(Run.find(policy).read_config()))


def main(
    episodes: int = 50,
    baseline_episodes: int = 6,
    seed: int = 1_000_000,
    engine: Engine = "pybullet",
    only: tuple[Literal[tuple(SETTINGS)], ...] = tuple(SETTINGS),
    out: Path | None = None,
) -> None:
    """Print the success rate in each setting.

    Args:
        baseline_episodes: For the script over an untrained network, and for the controller alone.
        out: A JSON file for the results. Its entries outside `only` are kept.
    """
    rows = load_rows(out)
    for setting in only:
        task, kwargs = SETTINGS[setting]
        agent = maniploco_agents.load(task)
        rows[setting] = maniploco_agents.evaluate(agent, episodes, seed, engine=engine, **kwargs)
        scores = maniploco_agents.evaluate(
            build_untrained_script(task), baseline_episodes, seed, engine=engine, **kwargs
        )
        rows[setting]["untrained_success"] = scores["success"]
        if not kwargs:
            controller = maniploco_agents.load(task, "controller")
            scores = maniploco_agents.evaluate(controller, baseline_episodes, seed, engine=engine)
            rows[setting]["controller_success"] = scores["success"]
        print(f"{setting:25}success {rows[setting]['success']:.0%}", flush=True)
        save_results(out, rows=rows)


if __name__ == "__main__":
    sys.exit(run_script(main))
