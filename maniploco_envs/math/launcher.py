"""Runs kernels: compiled functions whose last argument, `env_ids`, selects the environments that they process.

A kernel allocates nothing and returns nothing, so that the same source also compiles for a GPU.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Kernel = Callable[..., None]

MIN_ENVS_PER_THREAD = 64  # with fewer, waking a thread costs what it saves


class Launcher:
    """Runs kernels on the host's arrays, with at most `max_threads` threads."""

    def __init__(self, max_threads: int = 1) -> None:
        self._max_threads = max_threads
        self._pool = ThreadPoolExecutor(max_threads)  # it starts a thread only when given work

    def launch(self, kernel: Kernel, *args: Any) -> None:
        kernel(*args)

    def launch_in_threads(self, kernel: Kernel, *args: Any) -> None:
        """As `launch`, for a `compiled_for_threads` kernel that is slow enough to divide among threads."""
        thread_count = min(self._max_threads, len(args[-1]) // MIN_ENVS_PER_THREAD)
        if thread_count < 2:
            return kernel(*args)
        local_ids, *worker_ids = np.array_split(args[-1], thread_count)
        futures = [self._pool.submit(kernel, *args[:-1], env_ids) for env_ids in worker_ids]
        kernel(*args[:-1], local_ids)
        for future in futures:
            future.result()
