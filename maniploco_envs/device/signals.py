"""Lets terms and tasks that are written with NumPy's functions run on tensors."""

import contextlib
import copy
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.task import Task
from ..core.terms import Signals
from ..physics.warp.launcher import DeviceLauncher
from ..validation import UsageError

TORCH_FUNCTIONS: dict[str, Any] = {
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "max": torch.amax,
    "min": torch.amin,
    "norm": torch.linalg.norm,
    "power": torch.pow,
    "cross": torch.linalg.cross,
    "where": lambda condition, *choices: torch.where(condition.bool(), *choices),
}
"""Where PyTorch's function of NumPy's name is missing or differs."""


@cache
def _upload_constant(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)


def as_tensor(value: Any, device: torch.device) -> Tensor:
    """Return a tensor or a constant as a plain tensor. A constant is copied once, which a CUDA graph requires."""
    if isinstance(value, Tensor):
        return value.as_subclass(Tensor)
    array = np.asarray(value)
    return _upload_constant(array.tobytes(), array.dtype, array.shape, device)


class SignalTensor(Tensor):
    """A tensor on which NumPy's functions call PyTorch's."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        return self._call_torch(ufunc.__name__, [as_tensor(each, self.device) for each in inputs], keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        args = [as_tensor(each, self.device) if isinstance(each, np.ndarray) else each for each in args]
        return self._call_torch(function.__name__, args, keywords)

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError("a signal on the device cannot become a NumPy array")

    def __bool__(self) -> bool:
        raise TypeError("a signal on the device cannot decide a branch; use np.where")

    def _call_torch(self, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = TORCH_FUNCTIONS.get(name) or getattr(torch, name)
        return function(*args, **keywords).as_subclass(SignalTensor)


def build_device_task(task: Task, launcher: DeviceLauncher) -> Any:
    """Return a shallow copy of `task` whose signals and per-environment arrays of numbers are the device's tensors."""

    def convert(value: Any) -> Any:
        if isinstance(value, Signals):
            return Signals(**convert(vars(value)))
        if isinstance(value, dict):
            return {key: convert(each) for key, each in value.items()}
        if isinstance(value, np.ndarray) and value.dtype.kind in "fib" and value.shape[:1] == (task.num_envs,):
            return launcher.get_tensor(value).as_subclass(SignalTensor)
        return value

    device_task = copy.copy(task)
    vars(device_task).update(convert(vars(task)), launcher=launcher, all_env_ids=launcher.full_mask)
    return device_task


@contextlib.contextmanager
def explain_term_errors(kind: str, name: str) -> Iterator[None]:
    """The terms have run on arrays by now, so an error here is an operation that tensors lack."""
    try:
        yield
    except (AttributeError, RuntimeError, TypeError) as error:
        raise UsageError(
            f"the {kind} term {name!r} cannot run on tensors: {error}. Write it with operators and with functions "
            "that both NumPy and PyTorch have, or create the environment with tensors=False"
        ) from error
