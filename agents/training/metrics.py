"""What a run shows and stores while it trains: the progress bar, progress.jsonl and its copies."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ..runs.checkpoint import Checkpoint, get_budget_spent
from ..runs.config import Config
from ..runs.directory import Run
from .log_writers import Row, WandbWriter, restore_logs

CHECKPOINT_PERIOD_SECONDS = 20
ROWS_PER_RUN = 100
MAX_ROW_PERIOD_SECONDS = 15
PLAIN_OUTPUT_PERIOD_SECONDS = 30
STATUS_FORMATS = {
    "episode/success": "success {:.0%}",
    "episode/survival": "survival {:.0%}",
    "metrics/ee_position_error": "hand {:.3f} m",
    "metrics/vx_error": "vx {:.2f} m/s",
}


class MetricsLogger:
    """Averages values, and periodically writes them as a row. Entering it makes the logs end at `checkpoint`."""

    def __init__(
        self, run: Run, config: Config, checkpoint: Checkpoint | None, wandb_project: str | None = None
    ) -> None:
        step, seconds = get_budget_spent(checkpoint)
        self._checkpoint = checkpoint
        self._run = run
        self._wandb_project = wandb_project
        self._config = config
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self._row_step = step
        self._row_seconds = self._output_seconds = self._checkpoint_seconds = seconds
        self._start_time = time.monotonic() - seconds
        self.get_latest_values: Callable[[], Mapping[str, Any]] = dict
        """Returns the algorithm's own values, which are logged without averaging."""
        self.add_pending_values: Callable[[], None] = lambda: None
        """Called before each row, for values that accumulate elsewhere."""

    def __enter__(self) -> Self:
        remote_writers = [WandbWriter(self._run, self._config, self._wandb_project)] if self._wandb_project else []
        self._writers = [*restore_logs(self._run, self._checkpoint), *remote_writers]
        self._console = Console(stderr=True)
        columns = (BarColumn(20), TaskProgressColumn(), TimeRemainingColumn())
        status = TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            *columns, status, console=self._console, disable=not self._console.is_terminal, refresh_per_second=2
        )
        self._task_id = self._bar.add_task("starting", total=1.0)
        self._bar.start()
        self._start_time = time.monotonic() - self._row_seconds
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.stop()
        for writer in self._writers:
            writer.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block out of the training time, so that it moves neither a time budget nor its schedules."""
        start_time = time.monotonic()
        try:
            yield
        finally:
            self._start_time += time.monotonic() - start_time

    @property
    def seconds(self) -> float:
        """The training time, including that before a resume."""
        return time.monotonic() - self._start_time

    def add(self, name: str, total: float, count: int = 1) -> None:
        entry = self._totals[name]
        entry[0] += total
        entry[1] += count

    def add_step(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add the numeric values of one step's `info`."""
        for name, values in columns.items():
            self.add_column(name, values.sum(), values.size)

    def add_column(self, name: str, total: float, count: int) -> None:
        """Add the sum of `count` values of the `info` key `name`."""
        if name != "is_success":
            self.add(name if "/" in name else f"metrics/{name}", total, count)

    def flush_if_due(self, step: int, save: Callable[[], None]) -> None:
        """Call `save` and write a row, each if it is due."""
        seconds = self.seconds
        is_row_due = (
            step - self._row_step >= self._config.steps / ROWS_PER_RUN
            or seconds - self._row_seconds > MAX_ROW_PERIOD_SECONDS
        )
        is_first_row_due = is_row_due and not self._row_step  # a run with logs and no checkpoint does not resume
        if seconds - self._checkpoint_seconds > CHECKPOINT_PERIOD_SECONDS or is_first_row_due:
            self._checkpoint_seconds = seconds
            save()
            self.write_row(step)
        elif is_row_due:
            self.write_row(step)

    def build_pending_row(self, step: int) -> Row | None:
        """Return the row of the values since the last written row, or None if that row is at `step`."""
        if step == self._row_step:
            return None
        self.add_pending_values()
        seconds = self.seconds
        row = {name: total / count for name, (total, count) in self._totals.items()}
        row |= {name: float(value) for name, value in self.get_latest_values().items() if isinstance(value, Real)}
        row["time/steps_per_second"] = (step - self._row_step) / (seconds - self._row_seconds)
        row = {name: float(f"{value:.5g}") for name, value in sorted(row.items()) if np.isfinite(value)}
        return {"step": step, "seconds": round(seconds, 1)} | row

    def write_row(self, step: int) -> None:
        if (row := self.build_pending_row(step)) is None:
            return
        self._row_step, self._row_seconds = step, self.seconds
        self._totals.clear()
        for writer in self._writers:
            writer.write(row)
        self._show_status(step, self._row_seconds, row)

    def _show_status(self, step: int, seconds: float, row: Row) -> None:
        values = (text.format(row[name]) for name, text in STATUS_FORMATS.items() if name in row)
        status = "  ".join([f"{step:,} steps", f"{row['time/steps_per_second']:,.0f}/s", *values])
        fraction = self._config.get_budget_fraction(step, seconds)
        self._bar.update(self._task_id, completed=fraction, description=status)
        if self._bar.disable and (seconds - self._output_seconds > PLAIN_OUTPUT_PERIOD_SECONDS or fraction == 1):
            self._output_seconds = seconds
            remaining_seconds = seconds * (1 - fraction) / fraction
            self._console.out(f"{fraction:4.0%}  {remaining_seconds:.0f} s left  {status}", highlight=False)
