"""Stores a benchmark's results with the command, the core count and the library versions."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from maniploco_envs.physics.engines import count_usable_cores

from .directory import get_versions
from .files import write_atomically


def format_command() -> str:
    """Return the command line of this process, without the installation's path."""
    is_script = Path(sys.argv[0]).suffix == ".py" and Path(sys.argv[0]).name != "__main__.py"
    return shlex.join(["python", *sys.argv] if is_script else ["maniploco", *sys.argv[1:]])


def load_rows(path: Path | None) -> dict[str, Any]:
    """Return the `rows` that `save_results` wrote to `path`, or an empty dict if there is no such file."""
    return json.loads(path.read_text())["rows"] if path and path.exists() else {}


def save_results(path: Path | None, **results: Any) -> None:
    """Write `results` to `path` as JSON. Do nothing if `path` is None."""
    if path:
        context = {"command": format_command(), "cores": count_usable_cores(), "versions": get_versions()}
        write_atomically(path, json.dumps(context | results, indent=1).encode() + b"\n")
