"""Scores the legged jobs' learned policies in PyBullet. Those that are not shipped are trained first."""

import sys
from pathlib import Path
from typing import Literal

from training_runs import train_or_exit

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.directory import Run
from maniploco_agents.runs.results import load_rows, save_results

SHIPPED_CASES = ("pick-commands", "place-commands", "press-commands")
TRAINING_STEPS = {"throw-commands": 600_000, "wipe-commands": 1_200_000, "press-joints": 1_000_000}
CASES = (*SHIPPED_CASES, *TRAINING_STEPS)
BASELINE_EPISODES = 20


def find_or_train_policy(case: str, run_directory: Path) -> str:
    job, algo = case.split("-")
    if case in SHIPPED_CASES:
        return f"legged-{job}-learned"
    options = ["--algo", algo, "--steps", str(TRAINING_STEPS[case]), "--eval-every", "0"]
    train_or_exit(f"legged-{job}", run_directory / case, *options)
    return str(run_directory / case)


def main(
    only: tuple[Literal[*CASES], ...] = CASES,
    episodes: int = 200,
    seed: int = 1_000_000,
    run_directory: Path = Path("runs/jobs"),
    out: Path | None = None,
) -> None:
    """Print each policy's success rate, and that of its untrained network.

    Args:
        episodes: For a shipped policy. The others have a quarter as many.
        run_directory: Where the other policies are trained or resumed.
        out: A JSON file for the results. Its entries outside `only` are kept.
    """
    rows = load_rows(out)
    for case in only:
        policy = find_or_train_policy(case, run_directory)
        agent, checkpoint = maniploco_agents.load(policy), Checkpoint.read(Run.find(policy).checkpoint)
        rows[case] = {
            "steps": checkpoint.steps,
            "seconds": checkpoint.notes["seconds"],
            "trained": maniploco_agents.evaluate(agent, episodes if case in SHIPPED_CASES else episodes // 4, seed),
            "untrained": maniploco_agents.evaluate(build_untrained_agent(agent.config), BASELINE_EPISODES, seed),
        }
        print(case, *(f"{name} {rows[case][name]['success']:.1%}" for name in ("trained", "untrained")), flush=True)
        save_results(out, rows={name: rows[name] for name in CASES if name in rows})


if __name__ == "__main__":
    sys.exit(run_script(main))
