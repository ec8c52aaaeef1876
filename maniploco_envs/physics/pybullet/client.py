"""Imports PyBullet with its banner suppressed, and converts to its conventions."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...robots.model import Shape


@contextmanager
def suppress_output(streams: Sequence[int] = (1, 2)) -> Iterator[None]:
    """Discard what C code writes to the file descriptors `streams`."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in streams}
    try:
        with open(os.devnull, "w") as sink:  # noqa: PTH123
            for stream in saved:
                os.dup2(sink.fileno(), stream)
            yield
    finally:
        sys.stdout.flush()
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


with suppress_output():
    pb: Any = importlib.import_module("pybullet")


def xyzw(quat: Sequence[float]) -> tuple[float, float, float, float]:
    """Convert a (w, x, y, z) quaternion to PyBullet's (x, y, z, w)."""
    return (quat[1], quat[2], quat[3], quat[0])


def get_geom_type(shape: Shape) -> int:
    return getattr(pb, f"GEOM_{shape.kind.upper()}")


def get_half_extents(shape: Shape) -> list[float]:
    return [extent / 2 for extent in shape.size]
