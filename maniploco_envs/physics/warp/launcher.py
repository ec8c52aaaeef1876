"""Runs kernels on a device's copies of the host's arrays."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...math.launcher import Kernel, Launcher


def find_owner(array: np.ndarray) -> np.ndarray:
    """Return the array that owns the memory of the view `array`."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _view_bytes(owner: np.ndarray) -> Tensor:
    return torch.from_numpy(np.frombuffer(owner.data, np.uint8) if owner.nbytes else np.empty(0, np.uint8))


class DeviceLauncher(Launcher):
    """Keeps a copy on the device of each array that a kernel or `get_tensor` has named, while that array lives.

    A kernel's arguments may also be tensors. Its `env_ids` is a boolean tensor with one value per environment, or an
    array of all the indices. On the device "cpu", the copies are separate memory too.
    """

    def __init__(self, device: torch.device, num_envs: int) -> None:
        super().__init__()
        self.device = device
        self._copies: dict[int, Tensor] = {}
        self._owners: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self._all_env_ids = torch.arange(num_envs, device=device)
        self.full_mask = torch.ones(num_envs, dtype=torch.bool, device=device)
        if device.type == "cuda":
            from . import cuda

            cuda.select_device(device.index)
            self._cuda = cuda

    def launch(self, kernel: Kernel, *args: Any) -> None:
        mask = args[-1] if isinstance(args[-1], Tensor) else self.full_mask
        device_args = self._convert(args[:-1])
        if self.device.type == "cpu":
            return kernel(*device_args, np.flatnonzero(mask.numpy()))
        stream = torch.cuda.current_stream(self.device).cuda_stream
        self._cuda.launch_kernel(kernel, stream, self._convert(mask), self._convert(self._all_env_ids), device_args)

    def launch_in_threads(self, kernel: Kernel, *args: Any) -> None:
        self.launch(kernel, *args)

    def get_tensor(self, array: np.ndarray) -> Tensor:
        """Return the device's copy of `array`, which may be any view of numbers."""
        memory, offset = self._locate(array)
        dtype, size = torch.from_numpy(np.empty(0, array.dtype)).dtype, array.itemsize
        return memory.view(dtype).as_strided(array.shape, [each // size for each in array.strides], offset // size)

    def upload(self, *arrays: np.ndarray) -> None:
        """Update the device's copies of `arrays`, or all copies if none is given."""
        for owner, memory in self._select_copies(arrays):
            memory[: owner.nbytes].copy_(_view_bytes(owner))

    def download(self, *arrays: np.ndarray) -> None:
        """Update the host's `arrays` from the device, or all of them if none is given."""
        for owner, memory in self._select_copies(arrays):
            _view_bytes(owner).copy_(memory[: owner.nbytes])

    def _select_copies(self, arrays: tuple[np.ndarray, ...]) -> list[tuple[np.ndarray, Tensor]]:
        return [(find_owner(array), self._locate(array)[0]) for array in arrays or list(self._owners.values())]

    def _locate(self, array: np.ndarray) -> tuple[Tensor, int]:
        """Return the device's bytes for the owner of `array`, and the offset of `array` in them."""
        owner = find_owner(array)
        if id(owner) not in self._owners:
            self._copies = {key: self._copies[key] for key in list(self._owners)}
            self._owners[id(owner)] = owner
            byte_count = (owner.nbytes // 8 + 1) * 8  # never empty, and a whole number of any type
            self._copies[id(owner)] = torch.zeros(byte_count, dtype=torch.uint8, device=self.device)
            self.upload(owner)
        return self._copies[id(owner)], (array.ctypes.data - owner.ctypes.data) * bool(array.size)

    def _convert(self, value: Any) -> Any:
        """Return a kernel's argument with the device's arrays in place of arrays and tensors."""
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self._convert, value))
        if isinstance(value, np.ndarray):
            memory, offset = self._locate(value)
            if self.device.type == "cpu":
                return np.ndarray(value.shape, value.dtype, memory.numpy(), offset, value.strides)
            strides = None if value.flags.c_contiguous else value.strides
            return self._cuda.wrap_pointer(memory.data_ptr() + offset, value.shape, strides, value.dtype)
        if isinstance(value, Tensor):
            if self.device.type == "cpu":
                return value.numpy()
            dtype = torch.empty(0, dtype=value.dtype).numpy().dtype
            strides = None if value.is_contiguous() else tuple(each * dtype.itemsize for each in value.stride())
            pointer = value.data_ptr() or self.full_mask.data_ptr()  # an empty tensor has none
            return self._cuda.wrap_pointer(pointer, tuple(value.shape), strides, dtype)
        return value
