"""Runs a policy's module on NumPy arrays: in ONNX Runtime, which has a fifth of PyTorch's overhead, where it can."""

import io
import threading
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from maniploco_envs.onnx_session import create_session

from ..algorithms.threads import use_one_thread
from .actor import DeployedPolicy


class BoundSession:
    """Runs a session on one observation in preallocated buffers, which avoids converting each array in each call."""

    def __init__(self, session: Any, input_shapes: Mapping[str, tuple[int, ...]]) -> None:
        names = {each.name for each in session.get_inputs()}
        self._inputs = {key: np.zeros((1, *shape), np.float32) for key, shape in input_shapes.items() if key in names}
        self._output = session.run(None, self._inputs)[0].copy()
        self._session = session
        self._lock = threading.Lock()
        self._binding = binding = session.io_binding()
        for key, array in self._inputs.items():
            binding.bind_input(key, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        output = self._output
        binding.bind_output(session.get_outputs()[0].name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

    def run_session(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the first output for `arrays`, a batch of one."""
        with self._lock:
            for key, buffer in self._inputs.items():
                buffer[...] = arrays[key]
            self._session.run_with_iobinding(self._binding)
            return self._output.copy()


class ActorRuntime:
    """With `is_frozen`, the weights are copied into a session at the first call. It is used until they change."""

    def __init__(self, module: DeployedPolicy, is_frozen: bool) -> None:
        self._module = module
        self._is_frozen = is_frozen
        self._tensors = [*module.parameters(), *module.buffers()]

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorRuntime, (self._module, self._is_frozen)  # a session cannot be copied

    def compute_action(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the packed, deterministic actions for a batch of observations."""
        if self._is_frozen and self._session and self._versions == [each._version for each in self._tensors]:
            is_single = len(next(iter(arrays.values()))) == 1
            return self._bound_session.run_session(arrays) if is_single else self._session.run(None, arrays)[0]
        with use_one_thread(), torch.inference_mode():
            return self._module.forward(*(torch.tensor(arrays[key]) for key in self._module.input_shapes))[0].numpy()

    @cached_property
    def _bound_session(self) -> BoundSession:
        return BoundSession(self._session, self._module.input_shapes)

    @cached_property
    def _session(self) -> Any:
        """The session, or None without the extra [onnx]. The tracing exporter takes 0.3 s, and the newer one 5 s."""
        self._versions = [each._version for each in self._tensors]
        shapes, buffer = self._module.input_shapes, io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    self._module.eval(),
                    tuple(torch.zeros(2, *shape) for shape in shapes.values()),
                    buffer,  # type: ignore[arg-type]
                    input_names=list(shapes),
                    dynamic_axes={name: {0: "batch"} for name in shapes},
                    dynamo=False,
                )
            return create_session(buffer.getvalue())
        except (ImportError, RuntimeError, TypeError):  # the last two: an operator or an exporter that is unsupported
            return None
