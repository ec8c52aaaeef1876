"""Draws one episode: its tracking errors, its joint torques against their limits, and its footfall pattern."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from maniploco_envs.adapters.vector import TaskVectorEnv
from maniploco_envs.validation import UsageError, check_choice

from ..runs.files import check_overwrite, replace_atomically

SUFFIXES = (".png", ".pdf", ".svg")
ERROR_SUFFIXES = ("_error", "_distance", "progress")
COLUMN_COUNT = 6
ROW_HEIGHT = 1.7  # inches


def check_plot_path(path: Path, force: bool) -> None:
    check_choice("plot format", path.suffix.lower(), SUFFIXES)
    check_overwrite(path, force)


class EpisodeTrace:
    """A `watch` of `evaluate` that records the first episode of environment 0.

    Attributes:
        errors: The values of each error or progress metric, by step.
        torques: (steps, joints), in N·m, or N for a prismatic joint.
        foot_contacts: (steps, feet). It stays empty for a robot without feet.
    """

    def __init__(self) -> None:
        self.errors: defaultdict[str, list[float]] = defaultdict(list)
        self.torques: list[np.ndarray] = []
        self.foot_contacts: list[np.ndarray] = []
        self._has_ended = False

    def __call__(self, env: Any, observation: Any, counted: np.ndarray) -> None:
        if not isinstance(env := env.unwrapped, TaskVectorEnv):
            raise UsageError("--plot needs one of maniploco's tasks, which report their joint torques")
        self._has_ended |= env.episode_steps[0] <= len(self.torques)
        if self._has_ended:
            return
        self.robot, self.control_rate, state = env.robot, env.metadata["render_fps"], env.robot_state
        self.torques.append(state["joint_torque"][0])
        if "foot_contact_force" in state:
            self.foot_contacts.append(state["foot_contact_force"][0] > 0)
        for name, values in env.batch.build_info(env.batch.get_metrics()).items():
            if name.endswith(ERROR_SUFFIXES) and "/" not in name:
                self.errors[name].append(float(values[0]))


def _create_grid(section: SubFigure, titles: list[str]) -> list[Any]:
    column_count = min(len(titles), COLUMN_COUNT)
    row_count = math.ceil(len(titles) / column_count)
    grid = [section.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(title, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.3)
    return grid


def _draw_errors(section: SubFigure, trace: EpisodeTrace, times: np.ndarray) -> None:
    section.suptitle("Errors and progress, in SI units")
    for axes, values in zip(_create_grid(section, list(trace.errors)), trace.errors.values(), strict=True):
        axes.plot(times, values, linewidth=1)
        axes.set_ylim(bottom=min(0, *values))


def _draw_torques(section: SubFigure, trace: EpisodeTrace, times: np.ndarray) -> None:
    section.suptitle("Joint torques (N·m, or N), with their limits")
    grid = _create_grid(section, trace.robot.joint_names)
    for axes, torques, limit in zip(grid, np.transpose(trace.torques), trace.robot.joint_effort_limits, strict=True):
        axes.plot(times, torques, linewidth=0.8)
        for bound in (-limit, limit) if np.isfinite(limit) else ():
            axes.axhline(bound, color="C3", linestyle="--", linewidth=0.8)


def _draw_footfalls(section: SubFigure, trace: EpisodeTrace, times: np.ndarray) -> None:
    section.suptitle("Footfall pattern: a foot is dark while it touches the ground")
    contacts, axes = np.transpose(trace.foot_contacts), section.add_subplot(ylabel="Foot")
    extent = (0, times[-1], len(contacts) - 0.5, -0.5)
    axes.imshow(contacts, cmap="Greys", vmin=0, vmax=1.3, aspect="auto", interpolation="nearest", extent=extent)
    axes.hlines(np.arange(len(contacts) - 1) + 0.5, 0, times[-1], color="white", linewidth=4)
    axes.set_yticks(range(len(contacts)))


def draw_episode(trace: EpisodeTrace) -> Figure:
    times = np.arange(1, len(trace.torques) + 1) / trace.control_rate
    row_counts = {
        _draw_errors: math.ceil(len(trace.errors) / COLUMN_COUNT),
        _draw_torques: math.ceil(len(trace.robot.joint_names) / COLUMN_COUNT),
        _draw_footfalls: int(bool(trace.foot_contacts)),
    }
    heights = {draw: ROW_HEIGHT * count + 0.4 for draw, count in row_counts.items() if count}
    figure = Figure(figsize=(15, sum(heights.values())), layout="constrained")
    figure.supxlabel("Time (s)")
    sections: Any = figure.subfigures(len(heights), squeeze=False, height_ratios=list(heights.values()))
    for draw, section in zip(heights, sections[:, 0], strict=True):
        draw(section, trace, times)
    return figure


def save_episode_plot(trace: EpisodeTrace, path: Path) -> None:
    with replace_atomically(path) as temporary_path:
        draw_episode(trace).savefig(temporary_path, dpi=100)
