"""Scores HuskyTransport's shipped policy in PyBullet, beside its untrained network and the script that it imitates."""

import sys
from pathlib import Path
from types import SimpleNamespace

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.runs.results import save_results
from maniploco_envs.tasks.husky_transport.scripted import scripted_action


def main(episodes: int = 200, seed: int = 1_000_000, out: Path | None = None) -> None:
    """Print the scores.

    Args:
        episodes: For the shipped policy. The script has half as many, and the other rows a tenth.
        out: A JSON file for the results.
    """
    agent = maniploco_agents.load("husky-transport")
    script = SimpleNamespace(
        config=agent.config, env_kwargs={}, predict=lambda observation, *_, **__: (scripted_action(observation), None)
    )
    cases = {
        "shipped": (agent, episodes, {}),
        "shipped, by both cameras": (agent, episodes // 10, {"perception": "camera", "wrist_camera": True}),
        "script": (script, episodes // 2, {}),
        "untrained": (build_untrained_agent(agent.config), episodes // 10, {}),
    }
    rows = {}
    for name, (policy, episode_count, keywords) in cases.items():
        rows[name] = maniploco_agents.evaluate(policy, episode_count, seed, **keywords)
        print(f"{name:28}success {rows[name]['success']:.1%}", flush=True)
    save_results(out, rows=rows)


if __name__ == "__main__":
    sys.exit(run_script(main))
