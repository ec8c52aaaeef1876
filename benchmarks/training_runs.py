"""Trains the runs that the benchmarks score."""

import sys
from pathlib import Path

from maniploco_agents import cli


def train_or_exit(task: str, run_directory: Path, *options: str) -> None:
    """Train or resume `run_directory` in MuJoCo. If `maniploco train` fails, exit with its status."""
    if status := cli.main(["train", task, "--engine", "mujoco", "--out", str(run_directory), "--resume", *options]):
        sys.exit(status)
