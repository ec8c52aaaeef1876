"""A comparison's table and learning curves: every seed, and the mean and the interquartile mean over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .statistics import compute_half_interval, estimate_interquartile_mean

SETTINGS = {"mujoco": "MuJoCo", "test": "test", "expert": "expert", "frozen": "frozen", "shuffled": "shuffled"}
COLUMNS = (
    "success",
    "survival",
    "return",
    "ee_position_error",
    "ee_orientation_error",
    "vx_error",
    "yaw_rate_error",
    "base_angular_acceleration",
    "power",
    "workspace_m3",
    "pushed_survival",
    *(f"{row}_{name}" for row in SETTINGS for name in ("survival", "ee_position_error", "vx_error")),
    "latent_gap",
    "latent_spread",
    "relative_gap",
    "payload_r2",
    "friction_r2",
    "speed_r2",
)


def group_by_algo(runs: Sequence[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    return {algo: [run for run in runs if run["algo"] == algo] for algo in dict.fromkeys(run["algo"] for run in runs)}


def format_markdown(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as a Markdown table. The first row is the header."""
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _format_number(value: float, digits: int) -> str:
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{round(value, 9):.{digits}g}"


def format_mean(runs: Sequence[dict[str, Any]], name: str, scale: float = 1) -> str:
    values = scale * np.array([run["scores"][name] for run in runs if name in run["scores"]])
    if len(values) < 2:
        return "".join(_format_number(value, 3) for value in values)
    return f"{_format_number(values.mean(), 3)} ± {_format_number(compute_half_interval(values), 2)}"


def summarize_runs(runs: Sequence[dict[str, Any]]) -> dict[str, dict[str, dict[str, float]]]:
    """Return the interquartile mean of each of COLUMNS, with its interval, for each algorithm with several seeds."""
    summary: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for algo, algo_runs in group_by_algo(runs).items():
        for name in COLUMNS:
            if len(values := [run["scores"][name] for run in algo_runs if name in run["scores"]]) > 1:
                summary[algo][name] = estimate_interquartile_mean(values)._asdict()
    return dict(summary)


def _format_estimate(estimate: dict[str, float] | None) -> str:
    return "{} [{}, {}]".format(*(_format_number(each, 3) for each in estimate.values())) if estimate else ""


def build_input_rows(runs: Sequence[dict[str, Any]]) -> list[list[object]]:
    groups = defaultdict(list)
    for algo, (run, *_) in group_by_algo(runs).items():
        critic = "privileged values too" if run["critic_is_privileged"] else "nothing privileged"
        groups[", ".join(f"`{key}`" for key in run["actor_inputs"]), critic].append(f"`{algo}`")
    rows: list[list[object]] = [[", ".join(algos), *key] for key, algos in groups.items()]
    return [["Algorithm", "Actor reads", "Critic reads"], *rows]


def format_table(runs: Sequence[dict[str, Any]]) -> str:
    columns = [name for name in COLUMNS if any(name in run["scores"] for run in runs)]
    summary = summarize_runs(runs)
    rows = [["Algorithm", "Seed", "Steps", "Seconds", *columns]]
    for algo, algo_runs in group_by_algo(runs).items():
        for run in algo_runs:
            cells = (format_mean([run], name) for name in columns)
            rows.append([f"`{algo}`", run["seed"], f"{run['steps']:,}", f"{run['seconds']:.0f}", *cells])
        if len(algo_runs) > 1:
            rows.append([f"`{algo}`", "mean", "", "", *(format_mean(algo_runs, name) for name in columns)])
            rows.append([f"`{algo}`", "IQM", "", "", *(_format_estimate(summary[algo].get(name)) for name in columns)])
    return f"{format_markdown(rows)}\n{format_markdown(build_input_rows(runs))}"


def plot_curves(runs: Sequence[dict[str, Any]], path: Path, by_time: bool) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="Seconds" if by_time else "Steps", ylabel="Episode return in training")
    for index, (algo, algo_runs) in enumerate(group_by_algo(runs).items()):
        curves = [np.array(run["curve"])[:, [int(by_time), 2]].T for run in algo_runs if run["curve"]]
        if not curves:
            continue
        grid = np.linspace(max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves), 200)
        values = np.array([np.interp(grid, *curve) for curve in curves])
        mean, half_width = values.mean(0), compute_half_interval(values)
        for curve in curves:
            axes.plot(*curve, color=f"C{index}", linewidth=0.6, alpha=0.6)
        axes.plot(grid, mean, color=f"C{index}", linewidth=2, label=algo)
        axes.fill_between(grid, mean - half_width, mean + half_width, color=f"C{index}", alpha=0.15, linewidth=0)
    if axes.lines:
        axes.legend()
    figure.savefig(path, dpi=110)
