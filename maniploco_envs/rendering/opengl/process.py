"""Starts the rendering process on the first OpenGL back end that works, and shares it among environments."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from .messages import FrameRequest

WORKER_MODULE = f"{__package__}.worker"
TIMEOUT_SECONDS = 60.0
STOP_TIMEOUT_SECONDS = 2.0
DISABLED_VALUES = ("disable", "disabled", "off", "false", "0")  # of MUJOCO_GL, as MuJoCo reads it
AUTOMATIC_VALUES = ("enable", "enabled", "on", "true", "1", "")


class OpenGLError(RuntimeError):
    """The rendering process failed, or did not reply in time."""


class RenderProcess:
    """It ends when the last reference to this object is dropped, or when its parent ends."""

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.open_scene_ids: set[int] = set()
        """The process frees every other scene at the next request."""
        self._parent_pid, self._lock = os.getpid(), threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        search_path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER_MODULE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"MUJOCO_GL": backend, "PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        weakref.finalize(self, _stop_process, self._process, self._log, self._parent_pid)
        self._exchange_messages(b"")

    @property
    def is_usable(self) -> bool:
        """False once the process has ended, and in a fork of its parent."""
        return os.getpid() == self._parent_pid and self._process.poll() is None

    def request_frame(self, request: FrameRequest) -> np.ndarray:
        """Return the RGB frame. After any exception, the process has ended."""
        with self._lock:
            return self._exchange_messages(pickle.dumps((request, self.open_scene_ids.copy())))

    def _exchange_messages(self, payload: bytes) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        has_timed_out = threading.Event()

        def kill_on_timeout() -> None:
            has_timed_out.set()
            process.kill()

        timer = threading.Timer(TIMEOUT_SECONDS, kill_on_timeout)
        timer.start()
        try:
            process.stdin.write(payload)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except BaseException as error:  # after Ctrl-C too, or the next request would read this one's reply
            is_worker_failure = isinstance(error, OSError | EOFError | pickle.UnpicklingError)
            _wait_or_kill(process, STOP_TIMEOUT_SECONDS if is_worker_failure else 0)
            if not is_worker_failure:
                raise
            reason = f"no reply in {TIMEOUT_SECONDS:g} s" if has_timed_out.is_set() else self._describe_exit()
            raise OpenGLError(f"{self.backend}: {reason}") from None
        finally:
            timer.cancel()

    def _describe_exit(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"exit status {self._process.returncode}" + (f", after {lines[-1]!r}" if lines else "")


_processes: weakref.WeakValueDictionary[str, RenderProcess] = weakref.WeakValueDictionary()
_start_errors: dict[str, str] = {}
"""By back end. One that failed to start is not tried again."""


def list_backends() -> list[str]:
    """Return the values of MUJOCO_GL to try, in order: only the user's, if it names a back end."""
    value = os.environ.get("MUJOCO_GL", "").lower().strip()
    if value not in AUTOMATIC_VALUES:
        return [] if value in DISABLED_VALUES else [value]
    if sys.platform != "linux":
        return ["cgl", "glfw"] if sys.platform == "darwin" else ["glfw"]
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return ["egl", "glfw", "osmesa"] if has_display else ["egl", "osmesa"]


def acquire_process() -> RenderProcess | None:
    """Return a running process, or None without OpenGL. Raise OpenGLError if the user's own MUJOCO_GL fails."""
    for backend in list_backends():
        if (process := _processes.get(backend)) and process.is_usable:
            return process
        if backend not in _start_errors:
            try:
                process = _processes[backend] = RenderProcess(backend)
                return process
            except (OpenGLError, OSError) as error:
                _start_errors[backend] = str(error)
        if backend == os.environ.get("MUJOCO_GL", "").lower().strip():
            raise OpenGLError(f"MUJOCO_GL={_start_errors[backend]}")
    return None


def _stop_process(process: subprocess.Popen, log: IO[bytes], parent_pid: int) -> None:
    if os.getpid() != parent_pid:
        return
    assert process.stdin and process.stdout
    with contextlib.suppress(OSError), process.stdin:
        process.stdin.write(pickle.dumps(None))  # closing is not enough if a fork holds the pipe too
    _wait_or_kill(process, STOP_TIMEOUT_SECONDS)
    process.stdout.close()
    log.close()


def _wait_or_kill(process: subprocess.Popen, timeout_seconds: float) -> None:
    try:
        process.wait(timeout_seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
