"""Replays a function's work for Warp, PyTorch and Numba as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
import warp as wp

from ...validation import UsageError


def find_device(name: str) -> Any:
    """Return Warp's device "cpu", "cuda" or "cuda:N"."""
    wp.config.log_level = wp.LOG_WARNING
    wp.init()
    names = ["cpu", *(["cuda"] if wp.is_cuda_available() else []), *map(str, wp.get_cuda_devices())]
    if name not in names:
        raise UsageError(
            f"engine='warp' cannot use the device {name!r}: Warp finds {', '.join(names)}. A CUDA device needs an "
            "NVIDIA GPU and its driver; without one, use the engine 'mujoco', or the device 'cpu' for a slow check"
        )
    return wp.get_device(name)


def run_on_device(function: Callable[[], None], device: Any) -> None:
    """Call `function` with all three libraries on Warp's stream, in order with the work on PyTorch's current one."""
    with wp.ScopedDevice(device):
        if not device.is_cuda:
            return function()
        stream, caller_stream = wp.stream_to_torch(device), torch.cuda.current_stream(device.ordinal)
        stream.wait_stream(caller_stream)
        with torch.cuda.stream(stream):
            function()
        caller_stream.wait_stream(stream)


class Graph:
    """Calls `function` once, and then replays its device operations. On the CPU, it calls `function` every time."""

    def __init__(self, function: Callable[[], None], device: Any) -> None:
        self._function = function
        self._device = device
        self._graph: Any = None

    def run(self) -> None:
        run_on_device(self._replay if self._device.is_cuda else self._function, self._device)

    def _replay(self) -> None:
        if self._graph:
            return wp.capture_launch(self._graph)
        # The graph keeps the addresses of PyTorch's temporary tensors, so no other code may be given that memory.
        self._memory_pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(self._memory_pool, self._device.ordinal):
            self._function()  # loads every kernel and copies every array, which a capture cannot do
            with wp.ScopedCapture() as capture:
                self._function()
        self._graph = capture.graph
