"""Converts between trajectory files and one command per control step."""

import csv
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ..robots.legged_params import CONTROL_RATE
from ..tasks.legged.command_filter import RADIANS_PER_METRE
from .policy_runner import HAND_SPEED
from .trajectory_file import BASE_VELOCITY, CHANNEL_COLUMNS, MAX_DURATION, POSITION, RPY, Trajectory, read_trajectory
from .wrappers import Commanded

Command = dict[str, Any]
"""An action of `Commanded`."""
SPEED_MARGIN = 1.5


def compute_rpy(orientations: Rotation) -> np.ndarray:
    """Return roll, pitch and yaw that also reproduce a vertical hand, where only their combination is defined."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")
        return orientations.as_euler("xyz")


def read_demonstration(path: str | Path) -> list[Command]:
    """Return one command for each control step, up to the time of the file's last row."""
    return interpolate_commands(read_trajectory(path))


def interpolate_commands(trajectory: Trajectory) -> list[Command]:
    """Sample `trajectory` at the control rate: orientations along the shortest rotation, the rest linearly."""
    times, positions, orientations, channels = trajectory
    step_count = max(1, math.ceil(times[-1] * CONTROL_RATE - 1e-3))  # Unix times are exact only to a microsecond
    step_times = (np.arange(step_count + 1) / CONTROL_RATE).clip(times[0], times[-1])

    positions = np.column_stack([np.interp(step_times, times, axis) for axis in positions.T])
    channels = {name: np.interp(step_times, times, values) for name, values in channels.items()}
    distances, rpy = np.linalg.norm(np.diff(positions, axis=0), axis=1), None
    if orientations is not None:
        is_constant = len(times) == 1
        orientations = orientations[[0] * len(step_times)] if is_constant else Slerp(times, orientations)(step_times)
        angles = (orientations[1:] * orientations[:-1].inv()).magnitude()
        distances, rpy = np.maximum(distances, angles / RADIANS_PER_METRE), compute_rpy(orientations)
    # The goal approaches the first row at HAND_SPEED, and then moves as fast as the file does.
    speeds = np.maximum(HAND_SPEED, SPEED_MARGIN * CONTROL_RATE * distances)
    return [
        {"position": positions[step], "rpy": None if rpy is None else rpy[step], "hand_speed": speeds[step - 1]}
        | {name: values[step] for name, values in channels.items()}
        for step in range(1, step_count + 1)
    ]


def _find_free_rpy(env: Commanded) -> np.ndarray:
    """Return the orientation that the policy's runner chose for the target, in the frame of the commands."""
    rpy = compute_rpy(Rotation.from_quat(env.policy_runner.commands["target_quat"][0], scalar_first=True))
    return np.add(rpy, (0.0, 0.0, env.goal_frame()[1] - env.command_frame()[1]))


@contextmanager
def open_recorder(path: Path, env: Commanded) -> Iterator[Callable[[], None]]:
    """Write `path` row by row. Yield a function to call after the reset and after each step."""
    runner = env.policy_runner
    optional_names = [name for name in runner.base_limits if name not in BASE_VELOCITY]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", buffering=1) as file:
        writer, steps = csv.writer(file), itertools.count()
        writer.writerow(("t", *POSITION, *RPY, *BASE_VELOCITY, "gripper", *map(CHANNEL_COLUMNS.get, optional_names)))

        def record_step() -> None:
            if (time := next(steps) / CONTROL_RATE) > MAX_DURATION:
                raise ValueError(f"the recording reached the limit of {MAX_DURATION} s, and is saved in {path}")
            command = runner.commands[0]
            position, rpy = (
                command["goal_pos"],
                compute_rpy(Rotation.from_quat(command["goal_quat"], scalar_first=True)),
            )
            if runner.has_world_goal:
                position, rpy = env.fixed_targets["position"], env.fixed_targets["rpy"]
                rpy = np.where(np.isnan(rpy), _find_free_rpy(env), rpy)
            velocity = (command[name] * (name in runner.base_limits) for name in BASE_VELOCITY)
            values = (time, *position, *rpy, *velocity, runner.requests["gripper"][0])
            values += tuple(command[name] for name in optional_names)
            writer.writerow(f"{value:.5f}" for value in values)

        yield record_step
