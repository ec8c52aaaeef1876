"""Times training, for the CPU and the GPU benchmarks."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from maniploco_agents.runs.config import resolve
from maniploco_agents.training.trainer import train


def measure_training_speed(task: str, device: str | None = None, **overrides: Any) -> float:
    """Return the steps per second over the second half of a short run, from its log. `overrides` must set `steps`."""
    with tempfile.TemporaryDirectory() as directory:
        run = train(resolve(task, eval_every=0, **overrides), Path(directory), device=device).run
        rows = run.read_progress()[:-1]  # the last row includes saving
    return statistics.harmonic_mean(row["time/steps_per_second"] for row in rows[len(rows) // 2 :])
