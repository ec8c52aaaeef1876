"""Resolves the keywords `width`, `height` and `camera` to the viewpoint of each frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .. import validation
from ..core.task import Task, View
from ..math import geometry as g
from ..math import poses
from ..robots.camera import Camera, compute_camera_quat
from .style import LIGHT_AZIMUTH, LIGHT_ELEVATION

DEFAULT_WIDTH = 480
DEFAULT_HEIGHT = 360
MAX_SIZE = 4096
FIELD_OF_VIEW = 40.0  # degrees, vertical
DISTANCE_RANGE = (0.05, 25.0)  # m
MAX_LOOK_AT = 1000.0  # m
PRESETS: dict[str, dict[str, float]] = {
    "default": {},
    "back": {"azimuth": 0.0},
    "right": {"azimuth": 90.0},
    "front": {"azimuth": 180.0},
    "left": {"azimuth": 270.0},
    "top": {"azimuth": 90.0, "elevation": 90.0},
}
FOLLOW_MODES = ("pose", "position", "none")


class Viewpoint(NamedTuple):
    camera: Camera
    link_pose: poses.Pose
    """The world pose of the frame that `camera.pose` is relative to."""
    focus: g.Vec
    """The world point around which the ground is detailed and shadows are cast."""
    light_direction: g.Vec
    """The unit vector toward the light."""


class FrameSettings:
    """The validated keywords.

    Attributes:
        view: The orbit of the camera. With an on-board camera it is the task's, and only sets the scene's scale.
        onboard_name: The key in `Task.get_cameras`, or None for a camera that orbits the robot.
    """

    def __init__(
        self, task: Task, width: int | None, height: int | None, camera: str | Mapping[str, Any], mode: str | None
    ) -> None:
        self._task = task
        self.has_default_size = width is None and height is None
        self.width = DEFAULT_WIDTH if width is None else validation.check_integer("width", width, 1, MAX_SIZE)
        self.height = DEFAULT_HEIGHT if height is None else validation.check_integer("height", height, 1, MAX_SIZE)
        self.onboard_name: str | None = None
        if not isinstance(camera, Mapping):
            validation.check_choice("camera", camera, [*PRESETS, *task.get_cameras(0)])
            if camera not in PRESETS:
                if mode == "human":
                    raise validation.UsageError(
                        f"a window cannot show the camera {camera!r}; use render_mode='rgb_array' or --video"
                    )
                self.onboard_name, camera = camera, "default"
        defaults = task.view._asdict() | {"field_of_view": FIELD_OF_VIEW, "follow": "pose"}
        values = validation.resolve_preset("camera", camera, {name: defaults | PRESETS[name] for name in PRESETS})
        self.view = View(
            distance=validation.check_number("camera distance", values["distance"], *DISTANCE_RANGE),
            azimuth=validation.check_number("camera azimuth", values["azimuth"], -360, 360),
            elevation=validation.check_number("camera elevation", values["elevation"], 0, 90),
            look_at=_check_look_at(values["look_at"]),
        )
        self.field_of_view = validation.check_number("camera field_of_view", values["field_of_view"], 1, 120)
        self._follow = validation.check_choice("camera follow", values["follow"], FOLLOW_MODES)

    @property
    def fog_range(self) -> tuple[float, float]:
        """The depths in metres between which the ground fades into the sky."""
        return self.view.distance + self.shadow_radius, self.view.distance + 4 * self.shadow_radius

    @property
    def shadow_radius(self) -> float:
        """The distance in metres from the focus within which shapes cast shadows."""
        return max(self.view.distance, self._task.view.distance)

    def compute_world_view(self, base_pose: poses.Pose, floor_height: float) -> View:
        """Return `view` with its azimuth and `look_at` in the world frame."""
        x, y, _ = g.ZERO if self._follow == "none" else base_pose[0]
        yaw = g.to_rpy(base_pose[1])[2] if self._follow == "pose" else 0.0
        look_at = poses.apply(((x, y, floor_height * (self._follow != "none")), g.from_yaw(yaw)), self.view.look_at)
        return self.view._replace(azimuth=math.degrees(yaw) + self.view.azimuth, look_at=look_at)

    def compute_viewpoint(self, env_index: int, link_poses: Sequence[poses.Pose], floor_height: float) -> Viewpoint:
        view = self.compute_world_view(link_poses[0], floor_height)
        azimuth, elevation = math.radians(view.azimuth), math.radians(view.elevation)
        light_direction = g.from_spherical((1.0, LIGHT_ELEVATION, azimuth + LIGHT_AZIMUTH))
        if self.onboard_name:
            camera = self._task.get_cameras(env_index)[self.onboard_name]
            link_pose = link_poses[self._task.scene.robot.link_index[camera.link]]
        else:
            # A frame narrower than the default one shows more above and below, so that the robot still fits.
            aspect = max(self.width / self.height, DEFAULT_WIDTH / DEFAULT_HEIGHT)
            field_of_view = 2 * math.atan(aspect * math.tan(math.radians(self.field_of_view) / 2))
            camera = create_orbit_camera(view.distance, azimuth, elevation, field_of_view)
            link_pose = (view.look_at, g.IDENTITY)
        camera = replace(camera, width=self.width, height=self.height, smoothing=1)
        return Viewpoint(camera, link_pose, view.look_at, light_direction)


def create_orbit_camera(distance: float, azimuth: float, elevation: float, field_of_view: float) -> Camera:
    """Return a camera that looks down by `elevation` at its parent frame's origin. Angles are in radians."""
    pos = g.from_spherical((-distance, -elevation, azimuth))
    quat = compute_camera_quat(azimuth, -elevation)
    return Camera("", pos, quat, field_of_view=math.degrees(field_of_view), near=distance / 20)


def _check_look_at(value: Any) -> g.Vec:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise validation.UsageError(f"camera look_at must be [x, y, z] in metres, not {value!r}")
    x, y, z = (validation.check_number("camera look_at", each, -MAX_LOOK_AT, MAX_LOOK_AT) for each in value)
    return x, y, z
