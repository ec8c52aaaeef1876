"""Kills a training run at random times, kills its worker and fills its disk; then checks the resumed run."""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.directory import Run
from maniploco_agents.runs.results import save_results

ROLLOUT_STEPS = 64
MIXING_STEPS = 10**6
UNLIMITED_STEPS = 10**9
CONFIG = f"""
num_envs = 4
settings = {{ n_steps = 16, mixing_steps = {MIXING_STEPS}, max_mixing = 1 }}
env = {{ num_workers = 2 }}
"""
# Writes a row per rollout and a checkpoint every few rollouts, so that kills interrupt writes.
TRAINING_SCRIPT = """
from maniploco_agents.training import metrics
metrics.CHECKPOINT_PERIOD_SECONDS = 0.15
metrics.MAX_ROW_PERIOD_SECONDS = 0
from maniploco_agents.cli import main
raise SystemExit(main())
"""
MAX_KILL_DELAY_SECONDS = 1.5
TIMEOUT_SECONDS = 120.0
STARTUP_KILL_FRACTION = 0.25  # of the kills; the others come once it is training
MAX_DISK_BYTES = 10**9
SHARED_MEMORY = Path("/dev/shm")


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        require(time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS:g} s waiting for {description}")
        time.sleep(0.02)


class TrainingProcess:
    def __init__(self, temporary_directory: Path, directory: Path) -> None:
        self.run, self._config, self._temporary = (
            Run(directory),
            temporary_directory / "small.toml",
            temporary_directory / "temporary",
        )
        self._config.write_text(CONFIG)
        self._temporary.mkdir()

    def _start(self, steps: int) -> psutil.Popen:
        options = ("--config", self._config, "--steps", str(steps), "--out", self.run.path, "--resume")
        command = [sys.executable, "-c", TRAINING_SCRIPT, "train", "wholebody", *options]
        return psutil.Popen(command, env=os.environ | {"TMPDIR": str(self._temporary)}, stderr=subprocess.PIPE)

    def read_steps(self) -> int:
        return self.run.checkpoint.exists() and int(Checkpoint.read(self.run.checkpoint).counters["num_timesteps"])

    def run_with_fault(self, inject_fault: Callable[[psutil.Popen, psutil.Process], None]) -> str:
        """Train until `inject_fault` ends the process, and return the last line of its standard error."""
        initial_steps, shared_memory_files, process = (
            self.read_steps(),
            set(SHARED_MEMORY.glob("*")),
            self._start(UNLIMITED_STEPS),
        )

        def find_workers() -> list[psutil.Process]:
            require(process.poll() is None, "the run ended by itself")
            with contextlib.suppress(psutil.Error):
                return [child for child in process.children() if child.cmdline()[-1].endswith("workers")]
            return []

        wait_until(find_workers, "a worker")
        inject_fault(process, worker := find_workers()[0])
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1].decode()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, "the worker to end")
        require(not any(path.is_file() for path in self._temporary.rglob("*")), "a temporary file was left behind")
        require(set(SHARED_MEMORY.glob("*")) <= shared_memory_files, f"something was left behind in {SHARED_MEMORY}")
        require(self.read_steps() >= initial_steps, "the checkpoint went backward")
        return stderr.strip().rpartition("\n")[2]

    def wait_for_checkpoint(self) -> None:
        initial_steps = self.read_steps()
        wait_until(lambda: self.read_steps() > initial_steps, "a checkpoint")

    def resume_and_verify(self) -> int:
        process = self._start(steps := self.read_steps() + ROLLOUT_STEPS)
        stderr = process.communicate()[1].decode()
        require(process.returncode == 0, f"it did not resume: {stderr}")
        rows, expected = self.run.read_progress(), list(range(ROLLOUT_STEPS, steps + 1, ROLLOUT_STEPS))
        events = EventAccumulator(str(self.run.path / "tensorboard"), {"scalars": 0}).Reload()
        require([row["step"] for row in rows] == expected, "the log has a gap or a repeat")
        require([event.step for event in events.Scalars("train/beta")] == expected, "TensorBoard has a gap or a repeat")
        require(all(abs(row["train/beta"] * MIXING_STEPS - row["step"]) < 8 for row in rows), "a schedule jumped")
        return steps


def main(kills: int = 20, small_disk: Path | None = None, out: Path | None = None) -> None:
    """Inject the faults, and verify the run.

    Args:
        small_disk: A directory on a file system of 20 MB to 1 GB, to fill.
        out: A JSON file for the results.
    """
    rng = random.Random(0)
    require(not small_disk or shutil.disk_usage(small_disk).total <= MAX_DISK_BYTES, "--small-disk exceeds 1 GB")
    with tempfile.TemporaryDirectory() as temporary_directory, tempfile.TemporaryDirectory(dir=small_disk) as disk:
        training, filler_file = TrainingProcess(Path(temporary_directory), Path(disk, "run")), Path(disk, "ballast")

        def kill(process: psutil.Popen, _: psutil.Process) -> None:
            if rng.random() > STARTUP_KILL_FRACTION:
                training.wait_for_checkpoint()
            time.sleep(rng.uniform(0, MAX_KILL_DELAY_SECONDS))
            process.kill()

        def kill_worker(_: psutil.Popen, worker: psutil.Process) -> None:
            training.wait_for_checkpoint()
            worker.kill()

        def fill_disk(process: psutil.Popen, _: psutil.Process) -> None:
            training.wait_for_checkpoint()
            process.suspend()
            with contextlib.suppress(OSError):
                filler_file.write_bytes(bytes(shutil.disk_usage(disk).total))
            process.resume()

        for _ in range(kills):
            training.run_with_fault(kill)
        messages = {"killed worker": training.run_with_fault(kill_worker)}
        if small_disk:
            messages["full disk"] = training.run_with_fault(fill_disk)
            filler_file.unlink()
        steps = training.resume_and_verify()
    print(f"After {kills} kills and {messages}, the run is intact at {steps:,} steps")
    save_results(out, kills=kills, messages=messages, steps=steps)


if __name__ == "__main__":
    sys.exit(run_script(main))
