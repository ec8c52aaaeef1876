"""Each environment's cameras: as keys of the observation, and as the source of the observed object position."""

import copy
from functools import partial
from typing import Any

import numpy as np

from ...core.task import Capture
from ...math import geometry as g
from ...math.compiled import Records
from ...perception.estimator import load_estimator
from ...robots.camera import Camera
from ...robots.husky_cameras import WRIST
from ...robots.objects import OBJECTS
from .object_tracking import Head, ObjectLocalizer, ObjectTracker, integrate_odometry
from .observations import write_observation
from .options import HuskyOptions
from .params import DT


class Cameras:
    def __init__(self, options: HuskyOptions, num_envs: int, robot_params: Records) -> None:
        self._options, self._robot_params = options, robot_params[0]
        self._estimator = load_estimator(options.estimator) if options.perception == "camera" else None
        size = WRIST.scaled(options.image_width)  # the head's image has the same proportions
        self.images = {
            f"{name}_image": np.zeros((num_envs, size.height, size.width, 3), np.uint8) for name in options.images
        }
        self._heads: dict[int, Head] = {}
        self._localizers: dict[int, ObjectLocalizer] = {}
        self._speeds = np.zeros((num_envs, 2))

    def get_state(self) -> Any:
        """Return a copy of the heads and the object trackers, without the estimator."""
        return copy.deepcopy((self._heads, self._localizers, self._speeds), {id(self._estimator): None})

    def set_state(self, state: Any) -> None:
        self._heads, self._localizers, self._speeds = copy.deepcopy(state)
        for localizer in self._localizers.values():
            localizer.estimator = self._estimator

    def get_cameras(self, env_index: int) -> dict[str, Camera]:
        """Return both cameras. The head turns only if the task uses its images."""
        return {"head": self._heads.get(env_index, Head()).camera, "wrist": WRIST}

    def update(self, env_index: int, env: Records, observations: Records, object_index: int, capture: Capture) -> None:
        # A copy: the rewards and the terminations still read the true position from the original.
        sensors = env["sensors"].copy()
        if env["steps"] == 0:
            self._heads[env_index] = Head()
            if self._estimator:
                tracker = ObjectTracker(sensors, self._robot_params)
                self._localizers[env_index] = ObjectLocalizer(
                    self._estimator, OBJECTS[object_index], tracker, self._options.wrist_camera
                )
        elif localizer := self._localizers.get(env_index):
            localizer.tracker.advance(
                sensors, integrate_odometry(self._speeds[env_index], sensors["base_speed"], DT), DT
            )
            self._heads[env_index].turn(localizer.tracker.pos if localizer.tracker.is_initialized else None, DT)
        else:
            self._heads[env_index].turn(g.vec(sensors["object_in_base"]), DT)

        head, self._speeds[env_index] = self._heads[env_index].camera, sensors["base_speed"]
        if localizer := self._localizers.get(env_index):
            localizer.look(head, partial(capture, env_index))
            sensors["object_in_base"] = localizer.tracker.pos
            write_observation(observations, env["onboard"], sensors, self._robot_params)
        for key, camera in (("head_image", head), ("wrist_image", WRIST)):
            if key in self.images:
                self.images[key][env_index] = capture(env_index, camera.scaled(self._options.image_width), None)
