"""Live plots of a step's metrics."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import viser

HISTORY_SECONDS = 10
PLOT_HEIGHT = 130  # pixels
Y_RANGE: Any = {"min": {"soft": 0, "mode": 1, "pad": 0}, "max": {"soft": 0.05, "mode": 1, "pad": 0.1}}
"""In uPlot's format: from 0 to at least 0.05, so that a negligible error looks small."""
TITLES = {
    "ee_position_error": "Hand position error (m)",
    "ee_orientation_error": "Hand orientation error (rad)",
    "vx_error": "Forward speed error (m/s)",
    "yaw_rate_error": "Yaw rate error (rad/s)",
    "object_distance": "Hand to object (m)",
    "lift_height": "Lift height (m)",
    "progress": "Progress",
}
FALLBACK_TITLES = {"reward": "Reward"}


class MetricPlots:
    """Plots those of `names` that have a title, or else the reward."""

    def __init__(self, server: viser.ViserServer, names: Collection[str], control_rate: int) -> None:
        titles = {name: title for name, title in TITLES.items() if name in names} or FALLBACK_TITLES
        self._rows: deque[list[float]] = deque(maxlen=HISTORY_SECONDS * control_rate)
        self._plots = {
            name: server.gui.add_uplot(
                (np.zeros(1), np.zeros(1)),
                ({"label": "Time (s)"}, {"label": name, "stroke": "#1c7ed6", "width": 2}),
                title=title,
                scales={"x": {"time": False}, "y": {"range": Y_RANGE}},
                axes=({"size": 30}, {}),
                legend={"show": False},
                height=PLOT_HEIGHT,
            )
            for name, title in titles.items()
        }

    def add_sample(self, time: float, metrics: Mapping[str, Any]) -> None:
        """Add a step. A `time` earlier than the last one starts a new episode."""
        if self._rows and time <= self._rows[-1][0]:
            self._rows.clear()
        self._rows.append([time, *(metrics[name] for name in self._plots)])

    def update_curves(self) -> None:
        times, *columns = np.array(self._rows).T.copy()
        for plot, values in zip(self._plots.values(), columns, strict=True):
            plot.data = (times, values)
