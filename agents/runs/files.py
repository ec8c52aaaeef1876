"""The format version, and writes that a crash or a full disk cannot leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT = 1


def check_format(version: Any, path: Path) -> None:
    if not str(version).isdigit():
        raise ValueError(f"{path} was not written by maniploco: it has no format version")
    if int(version) > FORMAT:
        raise ValueError(f"{path} has format {version}, and this maniploco reads up to {FORMAT}; upgrade maniploco")


def check_overwrite(path: Path, force: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory; name a file")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists; choose another name, or pass --force to replace it")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
