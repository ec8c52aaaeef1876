"""Samples each environment's next episode ahead of time on the host, for a task whose `sample_reset` is Python."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.batched_env import BatchedEnv
from ..core.sampled_terms import apply_events
from ..math import random
from ..math.compiled import compiled
from ..physics.state import Buffers
from ..physics.warp.launcher import DeviceLauncher

MAX_LAG_STEPS = 4  # by which the host may run ahead of the device


class ResetStage:
    """A second instance of the task holds the next episodes, and a reset on the device copies its rows.

    The host learns of a reset up to 2 · MAX_LAG_STEPS steps late. An episode that ends sooner is started again.
    """

    def __init__(self, batch: BatchedEnv, launcher: DeviceLauncher) -> None:
        self._batch = batch
        self._launcher = launcher
        self._task = task = type(batch.task)(batch.task.options, batch.num_envs)
        self._buffers = Buffers.allocate(task.scene, batch.num_envs)
        self._pairs = list(zip(_list_rows(batch.task, batch.buffers), _list_rows(task, self._buffers), strict=True))
        self._staged_rng_states = ~batch.parent_rng_states
        self._rng_states = launcher.get_tensor(batch.parent_rng_states.view(np.int64))
        self._is_cuda = launcher.device.type == "cuda"
        self._host_rng_states = torch.empty(self._rng_states.shape, dtype=torch.int64, pin_memory=self._is_cuda)
        self._copy_event: Any = None
        self._lag_steps = 0

    def queue_copy(self, mask: Tensor) -> None:
        """Take the place of `sample_reset` and of the event terms, where `mask` is true."""
        for rows, staged_rows in self._pairs:
            self._launcher.launch(_copy_rows, rows, staged_rows, mask)

    def refill_from_host(self) -> None:
        """Call it while the host's arrays are current."""
        self._copy_event = None
        self._refill(self._batch.parent_rng_states)

    def poll_device(self) -> None:
        """Call it after each step. It waits only for a step that is MAX_LAG_STEPS old."""
        if not self._is_cuda:
            return self._refill(self._rng_states.numpy().view(np.uint64))
        self._lag_steps += 1
        if self._copy_event:
            if self._lag_steps < MAX_LAG_STEPS:
                return
            self._copy_event.synchronize()
            self._refill(self._host_rng_states.numpy().view(np.uint64))
        self._host_rng_states.copy_(self._rng_states, non_blocking=True)
        self._copy_event, self._lag_steps = torch.cuda.current_stream(self._launcher.device).record_event(), 0

    def _refill(self, rng_states: np.ndarray) -> None:
        env_ids = np.flatnonzero(rng_states != self._staged_rng_states)
        if not len(env_ids):
            return
        self._staged_rng_states[:] = rng_states
        random.spawn_rng_states(rng_states.copy(), self._task.rng_states, env_ids)
        self._task.sample_reset(self._buffers, env_ids)
        apply_events(self._batch.events, self._task, self._buffers.setup, env_ids)
        indices = self._upload(env_ids)
        for _, staged_rows in self._pairs:
            self._launcher.get_tensor(staged_rows).index_copy_(0, indices, self._upload(staged_rows[env_ids]))

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self._launcher.device, non_blocking=True) if self._is_cuda else tensor


def _list_rows(task: Any, buffers: Buffers) -> list[np.ndarray]:
    """Return the bytes of each array that has one row per environment and is no strided view of another."""
    arrays = [*task.list_arrays().values(), buffers.setup, buffers.drive]
    rows = {
        (array.ctypes.data, array.nbytes): array.reshape(task.num_envs, -1).view(np.uint8)
        for array in arrays
        if array.shape[:1] == (task.num_envs,) and array.size and array.flags.c_contiguous
    }
    return list(rows.values())


@compiled
def _copy_rows(out: np.ndarray, rows: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        for column in range(out.shape[1]):
            out[env_index, column] = rows[env_index, column]
