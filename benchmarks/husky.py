"""Scores a picking policy on the paper's 15 cells and on two unseen objects."""

import itertools
import sys
from pathlib import Path

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.results import save_results
from maniploco_envs.validation import Engine

DESK_HEIGHTS = (0.10, 0.15, 0.20)
# Wang et al. (2020), 20 trials per cell.
PAPER_SUCCESS_RATES = {
    "ball": (0.5, 0.7, 0.6),
    "milk_carton": (0.6, 0.8, 0.7),
    "cube": (0.8, 0.9, 0.9),
    "bottle": (0.8, 0.9, 0.7),
    "coke_can": (0.7, 0.8, 0.8),
}
UNSEEN_OBJECTS = ("soup_can", "cereal_box")


def main(
    policy: str = "husky",
    /,
    episodes: int = 100,
    seed: int = 1_000_000,
    engine: Engine = "pybullet",
    out: Path | None = None,
) -> None:
    """Print the success rate of each object at each desk height.

    Args:
        episodes: In each cell.
        out: A JSON file for the results.
    """
    agent, cells = maniploco_agents.load(policy), []
    for name, height in itertools.product((*PAPER_SUCCESS_RATES, *UNSEEN_OBJECTS), DESK_HEIGHTS):
        cell_seed, cell = seed + len(cells) * episodes, {"object": name, "desk_height": height}
        scores = maniploco_agents.evaluate(agent, episodes, cell_seed, engine=engine, **cell)
        cells.append(cell | {"seed": cell_seed} | scores)
        print(f"{name:14}{height:.2f} m  success {scores['success']:.0%}", flush=True)
    untrained = maniploco_agents.evaluate(build_untrained_agent(agent.config), episodes, seed, engine=engine)
    print(f"{'untrained':22}success {untrained['success']:.0%}")
    save_results(out, cells=cells, untrained=untrained)


if __name__ == "__main__":
    sys.exit(run_script(main))
