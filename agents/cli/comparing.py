"""The `compare` command."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from maniploco_envs.validation import Engine

from .arguments import describe_value
from .command import EnvCommand


@dataclass(kw_only=True)
class Compare(EnvCommand):
    """Train algorithms × seeds at an equal budget, and score them in PyBullet.

    Run it again to continue: the runs in results.json are kept, and unfinished ones resume.
    """

    task: Positional[str]
    """A task name from `maniploco list`, or any registered id."""
    algos: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")]
    """Names from `maniploco list`, package:Class, controller or untrained."""
    seeds: int = 3
    """The number of runs of each algorithm."""
    steps: Annotated[int | None, describe_value()] = None
    """Each run's budget (default: that of the task's default algorithm)."""
    minutes: Annotated[float | None, describe_value("M")] = None
    """Each run's budget, in place of --steps."""
    engine: Annotated[Engine | None, describe_value()] = None
    """For training."""
    episodes: int = 100
    """For scoring each run."""
    paper_measures: bool = False
    """For wholebody: add test dynamics, pushes and the workspace."""
    out: Annotated[Path, describe_value("DIR")] = Path("runs/comparison")
    config: Annotated[str | None, describe_value("FILE")] = None
    """A TOML file to merge into each preset. A table such as [ppo.settings] applies to that algorithm alone."""
    ray_address: Annotated[str | None, describe_value("HOST:PORT")] = None
    """Spread the runs over this cluster, one core each."""

    def run(self) -> int:
        from ..comparison.runner import Comparison, run_comparison

        options: dict[str, Any] = vars(self) | {"env": self.env_keywords}
        failures = run_comparison(Comparison(**options))
        for failure in failures:
            print("{algo}, seed {seed}, failed: {error}".format(**failure), file=sys.stderr)
        return 1 if failures else 0
