"""Replays a function of tensors as a CUDA graph, which saves launching each of its kernels from Python."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

WARM_UP_CALLS = 2  # they create the optimizer's state and the libraries' workspaces


class GraphCache:
    """Holds one graph for each key and set of input shapes."""

    def __init__(self) -> None:
        self._call_counts: dict[Hashable, int] = {}
        self._graphs: dict[Hashable, tuple[Any, dict[str, Tensor], Tensor]] = {}
        self._stream: Any = None

    def run(self, function: Callable[[Mapping[str, Tensor]], Tensor], inputs: Mapping[str, Tensor], key: Any) -> Tensor:
        """Return `function(inputs)`. `key` must hold every other value that `function` depends on."""
        device = next(iter(inputs.values())).device
        key = key, *((name, each.shape, each.dtype) for name, each in inputs.items())
        self._call_counts[key] = call_count = self._call_counts.get(key, 0) + 1
        self._stream = self._stream or torch.cuda.Stream(device)
        if call_count <= WARM_UP_CALLS:  # autograd must run on the stream of the capture
            self._stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(self._stream):
                output = function(inputs)
            torch.cuda.synchronize(device)
            return output
        if key not in self._graphs:
            graph, static_inputs = torch.cuda.CUDAGraph(), {name: each.clone() for name, each in inputs.items()}
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._graphs[key] = graph, static_inputs, function(static_inputs)
        graph, static_inputs, output = self._graphs[key]
        for name, each in inputs.items():
            static_inputs[name].copy_(each)
        graph.replay()
        return output.clone()
