"""The page's inputs for a `Commanded` environment: one for each command that its robot takes."""

from typing import Any

import numpy as np
import viser

from ..commanding.demonstrations import Command
from ..commanding.wrappers import Commanded
from ..math import geometry as g
from ..math import poses
from .scene import WORLD

SLIDERS = {  # the label and the step
    "vx": ("Forward (m/s)", 0.05),
    "vy": ("Sideways (m/s)", 0.05),
    "yaw_rate": ("Yaw rate (rad/s)", 0.05),
    "height": ("Trunk height (m)", 0.01),
    "pitch": ("Trunk pitch (rad)", 0.01),
}
MAX_GOAL_COORDINATE = 10.0  # m
GIZMO_SCALE = 0.1  # of the distance in the task's view


class CommandControls:
    def __init__(self, server: viser.ViserServer, env: Commanded) -> None:
        self._env = env
        base_env: Any = env.unwrapped
        self._base_env = base_env
        action_keys = base_env.action_space.keys()
        self.has_arm = "arm" in action_keys
        gui: Any = server.gui  # mypy takes its handles' `value` as read-only
        self._sliders = {}
        for name, limits in env.policy_runner.base_limits.items():
            (label, step), (low, high) = SLIDERS[name], (round(limit, 2) for limit in limits)
            if low < high:
                self._sliders[name] = gui.add_slider(label, low, high, step, g.clamp(0.0, low, high))
        self._gripper = gui.add_checkbox("Close gripper", True) if "gripper" in action_keys else None
        if self.has_arm:
            self._goal_frame = server.scene.add_frame(f"{WORLD}/goal_frame", show_axes=False)
            scale = GIZMO_SCALE * base_env.batch.task.view.distance
            self._gizmo = server.scene.add_transform_controls(f"{WORLD}/goal_frame/goal", scale, depth_test=False)
            self._goal_input = gui.add_vector3("Hand goal (m)", g.ZERO, step=0.01, hint="x, y, z in the goal frame")
            self._shown_position = g.ZERO

    def reset_inputs(self) -> None:
        """Stand still, with the goal on the hand."""
        for name, slider in self._sliders.items():
            slider.value = g.clamp(round(float(self._env.policy_runner.requests[name][0]), 2), slider.min, slider.max)
        if self._gripper:
            self._gripper.value = True
        if self.has_arm:
            state = self._base_env.robot_state
            hand_pose = (g.vec(state["ee_pos"]), g.quat(state["ee_quat"]))
            self._gizmo.position, self._gizmo.wxyz = poses.compose(poses.invert(self._get_goal_frame()), hand_pose)
            self._goal_input.value = self._shown_position = _round_position(self._gizmo.position)

    def read_command(self) -> Command:
        command: Command = {name: slider.value for name, slider in self._sliders.items()}
        if self._gripper:
            command["gripper"] = self._gripper.value
        if self.has_arm:
            if (typed_position := self._goal_input.value) != self._shown_position:
                self._gizmo.position = self._shown_position = typed_position
            command["position"] = np.clip(self._gizmo.position, -MAX_GOAL_COORDINATE, MAX_GOAL_COORDINATE)
            command["rpy"] = g.to_rpy(g.quat(self._gizmo.wxyz.astype(float)))
        return command

    def update_goal(self) -> None:
        """Move the gizmo's frame with the robot, and show a dragged position in the number inputs."""
        if self.has_arm:
            self._goal_frame.position, self._goal_frame.wxyz = self._get_goal_frame()
            position = _round_position(self._gizmo.position)
            if position != _round_position(self._shown_position):
                self._goal_input.value = self._shown_position = position

    def _get_goal_frame(self) -> poses.Pose:
        origin, yaw = self._env.command_frame()
        return origin, g.from_yaw(yaw)


def _round_position(position: Any) -> g.Vec:
    x, y, z = (round(float(value), 2) for value in position)
    return x, y, z
