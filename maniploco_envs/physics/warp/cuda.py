"""Compiles a kernel of the CPU engines for CUDA, with one thread per environment."""

import importlib
import warnings
from functools import cache
from types import FunctionType
from typing import Any
from unittest import mock

import numpy as np
from numba import cuda, types

from ...math.kernel_cache import enable_disk_cache
from ...math.launcher import Kernel

BLOCK_SIZE = 32  # one warp, so that a few thousand environments reach every multiprocessor

# numba-cuda 0.30 registers an overload of `row_stack`, which NumPy 2.5 has removed.
with mock.patch.object(np, "row_stack", lambda: None, create=True):
    importlib.import_module("numba.cuda.np.arrayobj")

kernel: Any = None
"""Each copy of `_run_thread` has its own."""


class NoneArgument:
    """Lets a kernel take None, whose representation in compiled code is an unused pointer."""

    def prepare_args(self, argument_type: Any, value: Any, **_: Any) -> tuple[Any, Any]:
        return (types.int64, 0) if value is None else (argument_type, value)


def _run_thread(mask: Any, env_ids: Any, args: Any) -> None:
    index = cuda.grid(1)
    if index < len(mask) and mask[index]:
        kernel(*(args + (env_ids[index : index + 1],)))  # noqa: RUF005  # Numba cannot unpack in a tuple


def build_thread_function(host_kernel: Any) -> Any:
    """Return `_run_thread` for `host_kernel`. Unlike a closure, it has the same cache key in every process."""
    function = FunctionType(_run_thread.__code__, globals() | {"kernel": host_kernel})
    function.__qualname__ = f"{host_kernel.__module__}.{host_kernel.__name__}".replace(".", "_")
    return function


@cache
def _build_dispatcher(host_kernel: Kernel) -> Any:
    dispatcher = cuda.jit(build_thread_function(host_kernel), extensions=[NoneArgument()])
    enable_disk_cache(dispatcher)
    return dispatcher


def select_device(index: int) -> None:
    cuda.select_device(index)


@cache
def mark_aligned(dtype: np.dtype) -> np.dtype:
    """Return `dtype` with its records marked as aligned, which NumPy checks. CUDA reads others one byte at a time."""
    if dtype.subdtype:
        return np.dtype((mark_aligned(dtype.base), dtype.shape))
    if dtype.fields is None:
        return dtype
    formats, offsets = zip(*((mark_aligned(field[0]), field[1]) for field in dtype.fields.values()), strict=True)
    layout = {"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    return np.dtype(layout, align=True)  # type: ignore[call-overload]


def wrap_pointer(pointer: int, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: np.dtype) -> Any:
    """Return the device array at `pointer`. The strides are in bytes, or None for C order."""
    interface = {
        "shape": shape,
        "strides": strides,
        "typestr": mark_aligned(dtype),
        "data": (pointer, False),
        "version": 2,
    }
    return cuda.from_cuda_array_interface(interface, sync=False)


def launch_kernel(host_kernel: Kernel, stream: int, mask: Any, env_ids: Any, args: tuple[Any, ...]) -> None:
    """Queue `host_kernel(*args, env_ids[mask])` on the CUDA stream whose handle is `stream`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")
        block_count = -(-len(mask) // BLOCK_SIZE)
        _build_dispatcher(host_kernel)[block_count, BLOCK_SIZE, cuda.external_stream(stream)](mask, env_ids, args)
