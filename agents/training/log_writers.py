"""A run's logs: progress.jsonl, and its copies for TensorBoard, CSV and Weights & Biases."""

import csv
import dataclasses
import importlib.util
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from torch.utils.tensorboard import SummaryWriter

from maniploco_envs.validation import UsageError

from ..runs.checkpoint import PENDING_ROW_NOTE, Checkpoint, get_budget_spent
from ..runs.config import Config
from ..runs.directory import Run
from ..runs.files import write_atomically

Row = Mapping[str, float]
"""A line of progress.jsonl: `step`, `seconds` and the logged values."""


class LogWriter(Protocol):
    def write(self, row: Row) -> None: ...

    def close(self) -> None: ...


class JsonLinesWriter:
    """Replaces progress.jsonl with `initial_rows`, and appends to it."""

    def __init__(self, run: Run, initial_rows: Sequence[Row]) -> None:
        self._path = run.progress
        write_atomically(self._path, "".join(json.dumps(row) + "\n" for row in initial_rows).encode())

    def write(self, row: Row) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def close(self) -> None:
        pass


class TensorBoardWriter:
    """Hides the stored events from `purge_step` on."""

    def __init__(self, run: Run, purge_step: int) -> None:
        self._writer = SummaryWriter(str(run.path / "tensorboard"), purge_step=purge_step)

    def write(self, row: Row) -> None:
        for name, value in row.items():
            if name not in ("step", "seconds"):
                self._writer.add_scalar(name, value, row["step"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class CsvWriter:
    """Mirrors progress.jsonl, which must get each row first. A row with a new name rewrites the file's columns."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._rewrite()

    def write(self, row: Row) -> None:
        if not row.keys() <= set(self._columns):
            self._rewrite()
            return
        with self._run.progress_csv.open("a", newline="", encoding="utf-8") as file:
            file.write(self._format_rows([row]))

    def close(self) -> None:
        pass

    def _rewrite(self) -> None:
        rows = self._run.read_progress()
        self._columns = ["step", "seconds", *sorted({name for row in rows for name in row} - {"step", "seconds"})]
        header = {name: name for name in self._columns}
        write_atomically(self._run.progress_csv, self._format_rows([header, *rows]).encode())

    def _format_rows(self, rows: Sequence[Mapping[str, Any]]) -> str:
        csv.DictWriter(text := io.StringIO(), self._columns).writerows(rows)
        return text.getvalue()


def get_resumed_rows(run: Run, checkpoint: Checkpoint | None) -> list[Row]:
    """Return the rows that `run` has when it continues from `checkpoint`."""
    if not checkpoint:
        return []
    rows: list[Row] = [row for row in run.read_progress() if row["step"] <= checkpoint.steps]
    pending_row = checkpoint.notes.get(PENDING_ROW_NOTE)
    return [*rows, pending_row] if pending_row and not (rows and rows[-1]["step"] == checkpoint.steps) else rows


def restore_logs(run: Run, checkpoint: Checkpoint | None) -> list[LogWriter]:
    """Make the logs in the run's directory end at `checkpoint`, and return their open writers, in writing order."""
    rows = get_resumed_rows(run, checkpoint)
    step, _ = get_budget_spent(checkpoint)
    writers: list[LogWriter] = [JsonLinesWriter(run, rows), CsvWriter(run), tensorboard := TensorBoardWriter(run, step)]
    if rows and rows[-1]["step"] == step:  # a kill may have truncated its events
        tensorboard.write(rows[-1])
    return writers


def check_wandb_installed() -> None:
    if importlib.util.find_spec("wandb") is None:
        raise ModuleNotFoundError("--wandb needs Weights & Biases: pip install 'maniploco[wandb]'")


class WandbWriter:
    """Logs to a Weights & Biases project. A resumed run continues the same W&B run."""

    def __init__(self, run: Run, config: Config, project: str) -> None:
        import wandb

        id_path = run.path / "wandb" / "run-id"
        try:
            self._wandb_run = wandb.init(
                project=project,
                name=run.path.resolve().name,
                config=dataclasses.asdict(config),
                dir=run.path.resolve(),
                id=id_path.read_text() if id_path.exists() else None,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off"),  # it would capture each redraw of the progress bar
            )
        except wandb.errors.Error as error:
            raise UsageError(
                f"Weights & Biases could not start: {error} Log in or set WANDB_MODE=offline, and add --resume"
            ) from None
        write_atomically(id_path, self._wandb_run.id.encode())

    def write(self, row: Row) -> None:
        self._wandb_run.log(dict(row), step=int(row["step"]), commit=True)

    def close(self) -> None:
        self._wandb_run.finish()
