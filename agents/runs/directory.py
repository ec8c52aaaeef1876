"""A run's directory: its record, its checkpoint and its logs. docs/runs.md describes the format."""

import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym

from maniploco_envs.registry import find_task_name, load_task_class
from maniploco_envs.validation import UsageError, check_choice

from .config import Config, extract_machine_keywords
from .files import FORMAT, check_format, write_atomically

SHIPPED = Path(__file__).parents[1] / "policies"
LIBRARIES = {
    "maniploco",
    "gymnasium",
    "stable_baselines3",
    "torch",
    "numpy",
    "numba",
    "pybullet",
    "mujoco",
    "mujoco-warp",
}


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed LIBRARIES."""
    installed = {each.name: each.version for each in importlib.metadata.distributions() if each.name in LIBRARIES}
    return {"python": platform.python_version(), **dict(sorted(installed.items()))}


def get_observation_layout(env_id: str) -> dict[str, list[list[Any]]] | None:
    """Return each observation key's field names and widths, or None if `env_id` is not a maniploco task."""
    if (name := find_task_name(env_id)) is None:
        return None
    return {
        key: [[field.name, field.width] for field in fields] for key, fields in load_task_class(name).groups.items()
    }


def list_shipped_policies() -> list[str]:
    return sorted(record.parent.name for record in SHIPPED.glob("*/run.json"))


def check_unambiguous(name: str | Path) -> None:
    """Refuse a built-in policy's `name` if a run in the working directory has it too."""
    if Run(Path(name)).record.exists():
        raise ValueError(
            f"{name!r} is both a built-in policy and a run in this directory; write ./{name} for the run, "
            f"or {name} from another directory for the built-in policy"
        )


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def find(cls, policy: str | Path) -> "Run":
        """Return the run for a shipped policy's name or for a directory. `./name` is always the directory."""
        if is_shipped := policy in list_shipped_policies():
            check_unambiguous(policy)
        run = cls(SHIPPED / policy if is_shipped else Path(policy))
        if not run.record.is_file():
            names = ", ".join(list_shipped_policies())
            raise FileNotFoundError(f"{str(policy)!r} is not a run, a checkpoint file or a shipped policy ({names})")
        return run

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def best_checkpoint(self) -> Path:
        """It exists once the run has been evaluated."""
        return self.path / "best.safetensors"

    def find_checkpoint(self, kind: str) -> Path:
        """Return the "last" or the "best" checkpoint. A run that was never evaluated has only its last."""
        is_best = check_choice("checkpoint", kind, ("last", "best")) == "best"
        return self.best_checkpoint if is_best and self.best_checkpoint.exists() else self.checkpoint

    @property
    def progress_csv(self) -> Path:
        return self.path / "progress.csv"

    @property
    def progress(self) -> Path:
        return self.path / "progress.jsonl"

    def get_agent_directory(self, steps: int) -> Path:
        """Return where an external agent saves itself."""
        return self.path / f"agent-{steps}"

    def write_config(self, config: Config) -> None:
        record = {
            "format": FORMAT,
            "config": dataclasses.asdict(config),
            "observation_layout": get_observation_layout(config.env_id),
            "versions": get_versions(),
        }
        write_atomically(self.record, json.dumps(record, indent=2).encode() + b"\n")

    def read_config(self) -> Config:
        try:
            record = json.loads(self.record.read_bytes())
            check_format(record["format"], self.record)
            config = Config(**extract_machine_keywords(record["config"]))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{self.record} is damaged: {error!r}") from None
        except UsageError as error:
            raise UsageError(f"{self.record} is invalid: {error}") from None
        if config.env_id not in gym.registry:
            raise ValueError(
                f"{self.path} is for the unknown environment {config.env_id}; "
                "import the module that registers it (--imports)"
            )
        return config

    def check_layout(self, keys: Collection[str]) -> None:
        """Raise ValueError if the fields of an observation key in `keys` have changed since the run was stored."""
        record = json.loads(self.record.read_bytes())
        stored, env_id = record.get("observation_layout") or {}, record["config"]["env_id"]
        current = get_observation_layout(env_id) or {}
        for key in sorted(stored.keys() & keys):
            if stored[key] != current.get(key):
                raise ValueError(f"{self.path} was trained on another observation layout of {key!r} than {env_id} has")

    def read_progress(self) -> list[dict[str, float]]:
        lines = self.progress.read_text().split("\n") if self.progress.exists() else [""]
        return [json.loads(line) for line in lines[:-1]]  # a crash may have cut the last line short

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the run's lock. The operating system releases it however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"another process is training in {self.path}") from None
        with lock:
            yield

    def has_files(self) -> bool:
        return any(not entry.name.startswith(".") for entry in self.path.iterdir())
