"""Trains whole runs on the nodes of a Ray cluster, without a shared file system."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import ray

from ..runs.directory import Run
from ..runs.files import write_atomically
from .connection import limit_to_one_core

SYNC_PERIOD_SECONDS = 20
MAX_ATTEMPTS = 4

Files = dict[str, bytes]


def _read_files(directory: Path) -> Files:
    """Read the checkpoint first, so that the other files are never older than it."""
    paths = [Run(directory).checkpoint] if Run(directory).checkpoint.exists() else []
    paths += [path for path in directory.rglob("[!.]*") if path.is_file() and path not in paths]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _write_files(directory: Path, files: Files) -> None:
    for name, contents in reversed(files.items()):
        write_atomically(directory / name, contents)


def _work_remotely(work: Callable[[Path], Any], files: Files) -> Iterator[Files]:
    limit_to_one_core()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as executor:
        _write_files(directory := Path(name), files)
        future = executor.submit(work, directory)
        while wait([future], SYNC_PERIOD_SECONDS).not_done:
            with contextlib.suppress(FileNotFoundError):  # a checkpoint was being replaced
                yield _read_files(directory)
        yield _read_files(directory)
        future.result()


def run_on_cluster(work: Callable[[Path], Any], directory: Path) -> None:
    """Call `work` on one core of the cluster with a copy of `directory`, which is copied back as it changes.

    If the worker is lost, another continues from the last copy.
    """
    task: Any = ray.remote(num_cpus=1, max_retries=0, max_calls=1, scheduling_strategy="SPREAD")(_work_remotely)
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            for files in task.remote(work, _read_files(directory)):
                _write_files(directory, ray.get(files))
            return
        except ray.exceptions.RayTaskError as error:
            raise RuntimeError(f"{error.cause!r}") from None
        except ray.exceptions.RayError as error:
            if attempt == MAX_ATTEMPTS:
                raise RuntimeError(f"{MAX_ATTEMPTS} workers were lost, the last with {type(error).__name__}") from None
            print(f"A worker was lost; {directory} continues on another", file=sys.stderr)
