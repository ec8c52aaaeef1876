"""Finds, reads and writes UnifiedPPO's checkpoint files."""

import io
import os
import tempfile
from pathlib import Path

from ...runs.checkpoint import Checkpoint
from ...runs.directory import Run, list_shipped_policies

SUFFIX = ".safetensors"
SB3_SUFFIX = ".zip"  # SB3's callbacks and its users name checkpoints so


def get_save_path(path: str | os.PathLike) -> Path:
    """Return `path` if it ends in a checkpoint suffix, and otherwise append SUFFIX."""
    path = Path(path)
    return path if path.suffix in (SUFFIX, SB3_SUFFIX) else path.with_name(path.name + SUFFIX)


def find_checkpoint_file(path: str | os.PathLike) -> Path | None:
    """Return the checkpoint file that `path` names, with either suffix or none."""
    name = os.fspath(path)
    stem = name.removesuffix(SB3_SUFFIX)
    candidates = (name, name + SUFFIX, stem + SUFFIX, stem + SB3_SUFFIX, stem + SB3_SUFFIX + SUFFIX)
    return next((Path(each) for each in candidates if Path(each).is_file()), None)


def find_checkpoint(path: str | os.PathLike) -> Path:
    """Return the checkpoint file for a file name, a run directory or a shipped policy's name."""
    file = find_checkpoint_file(path)
    is_run = path in list_shipped_policies() or Run(Path(path)).record.is_file()
    if file and is_run:
        raise ValueError(f"{os.fspath(path)!r} names both a run and the file {file}; write the checkpoint's full path")
    if is_run:
        return Run.find(path if isinstance(path, str) else Path(path)).checkpoint
    if file is None:
        raise FileNotFoundError(f"there is no checkpoint at {get_save_path(path)}")
    return file


def write_checkpoint(checkpoint: Checkpoint, target: str | os.PathLike | io.BufferedIOBase) -> None:
    if isinstance(target, str | os.PathLike):
        checkpoint.write(get_save_path(target))
    else:
        target.write(checkpoint.serialize())


def read_checkpoint(source: str | os.PathLike | io.BufferedIOBase) -> Checkpoint:
    """Return a checkpoint whose notes include UnifiedPPO's `settings`."""
    if not isinstance(source, str | os.PathLike):
        source.seek(0)
        with tempfile.TemporaryDirectory() as directory:  # safetensors reads metadata only from files
            (path := Path(directory, "buffer")).write_bytes(source.read())
            return read_checkpoint(path)
    checkpoint = Checkpoint.read(path := find_checkpoint(source))
    if "settings" not in checkpoint.notes:  # a run of format 1 keeps them in its record alone
        if "return_normalizer.mean" not in checkpoint.parameters.get("policy", {}):
            raise ValueError(f"{path} holds no UnifiedPPO model; open its run with maniploco_agents.load")
        config = Run.find(path.parent).read_config()
        checkpoint.notes["settings"] = config.settings | {"seed": config.seed}
        checkpoint.notes["env"] = {"id": config.env_id, "keywords": config.env}
    return checkpoint
