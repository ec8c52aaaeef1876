"""Renders an environment's state to frames, to a window, or as the images of its on-board cameras."""

import math
import time
import warnings
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.error import ResetNeeded

from .. import validation
from ..core.task import Task
from ..math import geometry as g
from ..math.poses import Pose
from ..physics.state import Buffers
from ..robots.camera import Camera, Window
from ..robots.kinematics import compute_link_poses
from ..robots.model import Shape
from .ground import GroundPatch, find_centre_tile, find_flat_patch
from .pacing import RealTimePacer
from .viewpoint import FrameSettings, Viewpoint

if TYPE_CHECKING:
    from .opengl.client import OpenGLRenderer
    from .renderer import Renderer

HIDDEN = ((0.0, 0.0, -1000.0), g.IDENTITY)
SOFTWARE = "software"
MAX_FRAME_INTERVAL = 0.1  # s
LIGHT_DIRECTION = (-2.0, 1.0, 3.0)  # toward the light of on-board images, in the base's frame


class Display:
    """Creates its renderers lazily, so that a render mode costs nothing until the first frame.

    Attributes:
        backend: What drew the last frame: a value of MUJOCO_GL, or "software". None before the first frame.
    """

    def __init__(self, task: Task, buffers: Buffers, mode: str | None, settings: FrameSettings) -> None:
        self._task, self._buffers, self._has_window = task, buffers, mode == "human"
        self.settings = settings
        self.backend: str | None = None
        self._renderer: Renderer | None = None
        self._opengl_renderer: OpenGLRenderer | None = None
        self._pacer = RealTimePacer(task.scene.control_rate)
        self.last_frame_time = -math.inf

    @property
    def shape_groups(self) -> list[tuple[Shape, ...]]:
        """The shapes of each rigid part: the robot's links, the markers, and every variant of every prop."""
        scene = self._task.scene
        variants = [variant.visuals for prop in scene.props for variant in prop.variants]
        return [*(link.visuals for link in scene.robot.links), *self._task.markers, *variants]

    @property
    def renderer(self) -> "Renderer":
        """PyBullet's renderer. In the mode "human", its `client` is the window's."""
        if self._renderer is None:
            from .renderer import Renderer

            settings = self.settings
            size = (settings.width, settings.height) if self._has_window and not settings.has_default_size else None
            self._renderer = Renderer(self.shape_groups, self._has_window, size)
        return self._renderer

    def update_window(self) -> None:
        """Show environment 0 in the window, if there is one, and sleep to keep real time."""
        if not self._has_window:
            return
        # A slow window drops frames, so that the simulation keeps real time.
        if (now := time.monotonic()) < self._pacer.next_step_time or now > self.last_frame_time + MAX_FRAME_INTERVAL:
            group_poses = self.compute_group_poses(0)
            self.renderer.set_poses(group_poses, self.find_ground_patch(0, group_poses[0][0]))
            self.renderer.set_window_camera(*self.settings.compute_world_view(group_poses[0], self.get_floor_height(0)))
            self.last_frame_time = time.monotonic()
        self._pacer.wait_for_next_step()

    def render_frame(self, env_index: int) -> np.ndarray:
        """Return an RGB frame of `env_index`, drawn with OpenGL if that works."""
        group_poses = self.compute_group_poses(env_index)
        viewpoint = self.settings.compute_viewpoint(env_index, group_poses, self.get_floor_height(env_index))
        patch = self.find_ground_patch(env_index, viewpoint.focus)
        if self.backend != SOFTWARE and (frame := self._render_with_opengl(group_poses, viewpoint, patch)) is not None:
            return frame
        from . import software

        self.backend = SOFTWARE
        self.renderer.set_poses(group_poses, patch)
        return software.render_frame(self.renderer, viewpoint, self.settings.shadow_radius)

    def find_ground_patch(self, env_index: int, centre: g.Vec) -> GroundPatch:
        """Return the ground of `env_index` around the point `centre`."""
        if (terrain := self._task.scene.terrain).is_flat:
            return find_flat_patch(centre)
        return GroundPatch(terrain, self._buffers.setup[env_index]["ground"].tobytes(), find_centre_tile(centre))

    def get_floor_height(self, env_index: int) -> float:
        """Return the height of the smoothed ground under the robot, from which a camera's height counts."""
        terrain, (x, y, _) = self._task.scene.terrain, self._buffers.state[env_index]["base_pos"]
        if terrain.is_flat or not terrain.smoothing:
            return 0.0
        return float(terrain.sample_heights(self._buffers.setup[env_index]["ground"], x, y, is_smoothed=True))

    def get_link_pose(self, env_index: int, link: str) -> Pose:
        """Return the pose of `link` in the world frame."""
        index = self._task.scene.robot.link_index
        return self._compute_link_poses(env_index)[index[validation.check_choice("link", link, index)]]

    def capture(self, env_index: int, camera: Camera, window: Window | None = None) -> np.ndarray:
        """Return the RGB image of `camera`, cropped to `window` if given. It works in any render mode."""
        link_pose, group_poses = self.get_link_pose(env_index, camera.link), self.compute_group_poses(env_index)
        base_pos, base_quat = group_poses[0]
        self.renderer.set_poses(group_poses, self.find_ground_patch(env_index, base_pos))
        light = g.rotate(base_quat, LIGHT_DIRECTION)
        return self.renderer.capture(camera, link_pose, window or camera.whole, lightDirection=light)[0]

    def compute_group_poses(self, env_index: int) -> list[Pose]:
        """Return the world pose of each of `shape_groups`. A prop's unused variants are at HIDDEN."""
        state, scene = self._buffers.state[env_index], self._task.scene
        poses = self._compute_link_poses(env_index) + self._task.get_marker_poses(self._buffers, env_index)
        for prop, pose, active_variant in zip(
            scene.props, state["prop_pose"], self._buffers.setup[env_index]["prop_variant"], strict=True
        ):
            poses += [
                (g.vec(pose), g.quat(pose[3:])) if index == active_variant else HIDDEN
                for index in range(len(prop.variants))
            ]
        return poses

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = self._opengl_renderer = None

    def _render_with_opengl(
        self, group_poses: list[Pose], viewpoint: Viewpoint, patch: GroundPatch
    ) -> np.ndarray | None:
        from .opengl.client import OpenGLRenderer
        from .opengl.process import OpenGLError, acquire_process

        try:
            if not (self._opengl_renderer and self._opengl_renderer.process.is_usable):
                if not (process := acquire_process()):
                    return None
                self.backend = process.backend
                self._opengl_renderer = OpenGLRenderer(process, self.shape_groups, patch, self.settings)
            return self._opengl_renderer.render_frame(group_poses, viewpoint, patch)
        except OpenGLError as error:
            self._opengl_renderer = None
            warnings.warn(f"OpenGL failed, so frames are drawn in software ({error})", stacklevel=2)
            return None

    def _compute_link_poses(self, env_index: int) -> list[Pose]:
        state = self._buffers.state[env_index]
        if not state["base_quat"].any():
            raise ResetNeeded("call reset() before render()")
        return compute_link_poses(
            self._task.scene.robot, g.vec(state["base_pos"]), g.quat(state["base_quat"]), state["joint_pos"]
        )
