"""Draws a run's learning curves."""

from pathlib import Path

from matplotlib.figure import Figure

from ..runs.directory import Run

PANELS = {
    "episode/success": "Success",
    "episode/survival": "Survival",
    "metrics/reward_manipulation": "Manipulation reward per step",
    "metrics/reward_locomotion": "Locomotion reward per step",
    "metrics/ee_position_error": "Hand position error (m)",
    "metrics/ee_orientation_error": "Hand orientation error (rad)",
    "metrics/vx_error": "Forward speed error (m/s)",
    "episode/return": "Episode return",
}


def plot_learning_curves(run: Run) -> Path:
    rows = run.read_progress()
    panels = [name for name in PANELS if any(name in row for row in rows)][:6] or ["episode/return"]
    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle("During training, with exploration noise")
    for index, name in enumerate(panels, 1):
        axes = figure.add_subplot(2, 3, index, title=PANELS[name], xlabel="Million steps")
        logged = [row for row in rows if name in row]
        axes.plot([row["step"] / 1e6 for row in logged], [row[name] for row in logged])
        axes.grid(alpha=0.3)
    figure.savefig(path := run.path / "learning_curve.png", dpi=100)
    return path
