"""Distributes PyBullet environments over processes, because it holds the GIL. The calling process steps a slice too.

A worker exits when its standard input closes, so it cannot outlive a parent that is killed.
"""

import contextlib
import itertools
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ..scene import Scene
from ..state import Buffers, build_buffer_dtypes
from .engine import BodyState, BulletPhysics

DONE = b"."
STEP = "step"
GET_STATE = "get_state"
STOP = "stop"
STOP_TIMEOUT_SECONDS = 5


class WorkerError(RuntimeError):
    """A physics process ended while it was needed."""


def _map_shared_buffers(descriptor: int, scene: Scene, num_envs: int) -> Buffers:
    memory, dtypes = mmap.mmap(descriptor, 0), build_buffer_dtypes(scene)
    offsets = itertools.accumulate((dtype.itemsize * num_envs for dtype in dtypes), initial=0)
    return Buffers(
        *(np.frombuffer(memory, dtype, num_envs, offset) for dtype, offset in zip(dtypes, offsets, strict=False))
    )


def _slice_buffers(buffers: Buffers, start: int, stop: int) -> Buffers:
    return Buffers(*(array[start:stop] for array in buffers))


class BulletPool:
    def __init__(self, scene: Scene, num_envs: int, num_workers: int) -> None:
        self._boundaries = [num_envs * worker // num_workers for worker in range(num_workers + 1)]
        self.processes: list[subprocess.Popen] = []
        self._stop_workers = weakref.finalize(self, _stop_workers, self.processes)
        self._pending: list[subprocess.Popen] = []
        with tempfile.TemporaryFile() as file:  # it has no name, so a crash leaves nothing behind
            file.write(b"".join(array.tobytes() for array in Buffers.allocate(scene, num_envs)))
            file.flush()
            self.buffers = _map_shared_buffers(file.fileno(), scene, num_envs)
            search_path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
            self._local = BulletPhysics(scene, _slice_buffers(self.buffers, 0, self._boundaries[1]))
            for start, stop in itertools.pairwise(self._boundaries[1:]):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"},
                    pass_fds=[file.fileno()],
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
                self.processes.append(process)
                self._send(process, (file.fileno(), scene, num_envs, start, stop))
            self._wait_for_replies()

    def reset(self, env_ids: np.ndarray) -> None:
        self._wait_for_replies()
        local_env_ids, *env_ids_by_worker = (
            env_ids[(start <= env_ids) & (env_ids < stop)] - start
            for start, stop in itertools.pairwise(self._boundaries)
        )
        for process, worker_env_ids in zip(self.processes, env_ids_by_worker, strict=True):
            if len(worker_env_ids):
                self._send(process, worker_env_ids)
        self._local.reset(local_env_ids)
        self._wait_for_replies()

    def step(self) -> None:
        self._wait_for_replies()  # an interrupt may have left replies unread
        for process in self.processes:
            self._send(process, STEP)
        self._local.step()
        self._wait_for_replies()

    def get_state(self) -> list[list[BodyState]]:
        self._wait_for_replies()
        state = self._local.get_state()
        for process in self.processes:
            self._send(process, GET_STATE)
            self._wait_for_replies()
            state += pickle.load(process.stdout)  # type: ignore[arg-type]
        return state

    def set_state(self, state: list[list[BodyState]]) -> None:
        self._wait_for_replies()
        local_state, *worker_states = (state[start:stop] for start, stop in itertools.pairwise(self._boundaries))
        for process, worker_state in zip(self.processes, worker_states, strict=True):
            self._send(process, worker_state)
        self._local.set_state(local_state)
        self._wait_for_replies()

    def close(self) -> None:
        self._stop_workers()
        self._local.close()

    def _send(self, process: subprocess.Popen, message: Any) -> None:
        _write_message(process, message)
        self._pending.append(process)

    def _wait_for_replies(self) -> None:
        while self._pending:
            process = self._pending[-1]
            assert process.stdout is not None
            if process.stdout.read(1) != DONE:
                raise WorkerError(f"physics worker {process.pid} ended with status {process.wait()}")
            self._pending.pop()


def _write_message(process: subprocess.Popen, message: Any) -> None:
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
        process.stdin.write(pickle.dumps(message))
        process.stdin.flush()


def _stop_workers(processes: list[subprocess.Popen]) -> None:
    """Stop the workers, killing only on timeout: conda's OpenMP removes its shared memory only at a normal exit."""
    for process in processes:
        _write_message(process, STOP)
    for process in processes:
        try:
            process.communicate(timeout=STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()


def _serve_requests() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Bullet's output must not be read as a reply
    with contextlib.suppress(EOFError, BrokenPipeError):
        descriptor, scene, num_envs, start, stop = pickle.load(requests)
        physics = BulletPhysics(scene, _slice_buffers(_map_shared_buffers(descriptor, scene, num_envs), start, stop))
        payload = b""
        while True:
            replies.write(DONE + payload)
            replies.flush()
            request, payload = pickle.load(requests), b""
            if isinstance(request, np.ndarray):
                physics.reset(request)
            elif isinstance(request, list):
                physics.set_state(request)
            elif request == STEP:
                physics.step()
            elif request == GET_STATE:
                payload = pickle.dumps(physics.get_state())
            else:
                return


if __name__ == "__main__":
    _serve_requests()
