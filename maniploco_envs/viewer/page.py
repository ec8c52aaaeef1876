"""The viewer's page: the scene, the controls, the buttons and the plots, updated in real time."""

import html
import math
import queue
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import viser

from ..commanding.demonstrations import Command
from ..commanding.wrappers import Commanded
from ..math import geometry as g
from ..rendering.pacing import RealTimePacer
from .controls import CommandControls
from .plots import MetricPlots
from .scene import SceneView

SCENE_RATE = 25  # Hz of simulated time
PLOT_RATE = 5
PUSH_DIRECTIONS = {"Left": math.pi / 2, "Right": -math.pi / 2, "Forward": 0.0, "Backward": math.pi}
DEFAULT_PUSH_SPEED = 0.5  # m/s
MAX_PUSH_SPEED = 2.0


class Page:
    """Shows `env`, with command inputs if it is `Commanded`, and `note` as plain text.

    viser runs callbacks on its own threads, so they only record requests. The caller's thread alone uses `env`.
    """

    def __init__(self, server: viser.ViserServer, env: Any, note: str = "") -> None:
        self._server, self._base_env = server, env.unwrapped
        scene = self._base_env.batch.task.scene
        self._control_rate = scene.control_rate
        self._scene_view = SceneView(server, self._base_env.display)
        gui = server.gui
        if note:
            gui.add_html(f'<p style="margin: 0 0.7em 0.7em; font-size: 0.8em">{html.escape(note)}</p>')
        self._controls = CommandControls(server, env) if isinstance(env, Commanded) else None
        self._push_speed = gui.add_slider("Push (m/s)", 0.1, MAX_PUSH_SPEED, 0.1, DEFAULT_PUSH_SPEED)
        self._push_direction = gui.add_dropdown("Push toward", list(PUSH_DIRECTIONS))
        self._pushes: queue.SimpleQueue[tuple[float, float]] = queue.SimpleQueue()
        self.reset_requested, self.quit_requested = threading.Event(), threading.Event()
        gui.add_button("Push").on_click(self._request_push)
        gui.add_button("Reset").on_click(lambda _: self.reset_requested.set())
        gui.add_button("Quit", color="gray").on_click(lambda _: self.quit_requested.set())
        self._status: Any = gui.add_text("Status", "", disabled=True)
        self._plots: MetricPlots | None = None
        self._pacer = RealTimePacer(scene.control_rate)
        self._episode_count = 0

    def start_episode(self) -> None:
        """Call after each reset of the environment."""
        self._episode_count += 1
        self._step_count = 0
        self.reset_requested.clear()
        if self._controls:
            self._controls.reset_inputs()
        self._scene_view.centre_on_robot()
        self._update_scene()

    def read_commands(self) -> Iterator[Command]:
        """Yield the inputs' values, once for each step."""
        while self._controls:
            yield self._controls.read_command()

    def finish_step(self, reward: float, info: Mapping[str, Any]) -> None:
        """Show the step's results, apply requested pushes to the next step, and sleep to keep real time."""
        self._step_count += 1
        seconds = self._step_count / self._control_rate
        metrics = {**info, "reward": reward}
        if self._controls and not self._controls.has_arm:
            metrics = {name: value for name, value in metrics.items() if not name.startswith("ee_")}
        self._plots = self._plots or MetricPlots(self._server, metrics, self._control_rate)
        self._plots.add_sample(seconds, metrics)
        if self._is_due(SCENE_RATE):
            self._update_scene()
        if self._is_due(PLOT_RATE):
            self._plots.update_curves()
            suffix = ", clamped" if info.get("clamped") else ""
            self._status.value = f"episode {self._episode_count}, {seconds:.1f} s{suffix}"
        while not self._pushes.empty():
            speed, direction = self._pushes.get()
            yaw = g.to_rpy(g.quat(self._base_env.robot_state["base_quat"]))[2]
            self._base_env.apply_push(g.from_spherical((speed, 0.0, yaw + direction)))
        self._pacer.wait_for_next_step()

    def _is_due(self, rate: float) -> bool:
        return self._step_count % max(1, round(self._control_rate / rate)) == 0

    def _request_push(self, _: Any) -> None:
        speed = min(float(self._push_speed.value), MAX_PUSH_SPEED)
        self._pushes.put((speed, PUSH_DIRECTIONS[self._push_direction.value]))

    def _update_scene(self) -> None:
        with self._server.atomic():
            self._scene_view.update_poses()
            if self._controls:
                self._controls.update_goal()
