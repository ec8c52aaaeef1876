"""Tracks the object with the cameras and the robot's own sensors. It reads no simulator state."""

import math
from collections.abc import Callable

import numpy as np

from ...math import geometry as g
from ...math import poses
from ...math.compiled import Record
from ...perception.estimator import Estimator
from ...perception.kalman_filter import PositionKalmanFilter
from ...robots.camera import Camera, Window, crop_intrinsics, project
from ...robots.husky import HUSKY_UR5
from ...robots.husky_cameras import HEAD_SPEED, WRIST, compute_head_angles, get_head_camera
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from ...robots.model import Link
from .events import DISTANCE

INITIAL_ESTIMATE = (HUSKY_UR5.arm_mount[0] + DISTANCE[0], HUSKY_UR5.arm_mount[1], 0.15)
"""The nearest initial object position, so that without a detection the robot stops before the desk."""
SWEEP_ANGLES = (0.2, -0.3, 0.7, -0.8)  # rad to the left of INITIAL_ESTIMATE, visited in order
FULL_SEARCH_PERIOD = 5  # frames without a detection between searches of the full image
CROP_RADIUS_SCALE = 1.5  # the crop's half size, in object radii
CROP_MARGIN = 24  # pixels added to that half size
MAX_RADIUS_PIXELS = 40  # the image is downscaled so that the object's radius is at most this
# Fitted to the simulated base: it turns about a point this far ahead, and reaches a new speed early in a step.
ROTATION_CENTRE_OFFSET = 0.1
FINAL_SPEED_WEIGHTS = np.array([0.8, 0.63])


def integrate_odometry(before: np.ndarray, after: np.ndarray, seconds: float) -> poses.Pose:
    """Return the base's motion, from its forward speed and yaw rate at both ends of a step."""
    distance, yaw = ((before + FINAL_SPEED_WEIGHTS * (after - before)) * seconds).tolist()
    return g.rotate(g.from_yaw(yaw / 2), (distance, -ROTATION_CENTRE_OFFSET * yaw, 0.0)), g.from_yaw(yaw)


class Head:
    """The pan-tilt unit, which turns toward a point as fast as it can."""

    def __init__(self) -> None:
        self._angles, self._sweep_count = np.array(compute_head_angles(INITIAL_ESTIMATE)), 0

    @property
    def camera(self) -> Camera:
        return get_head_camera(*self._angles.tolist())

    def turn(self, target: g.Vec | None, seconds: float) -> None:
        """Rotate toward `target` for `seconds`. If `target` is None, sweep from side to side."""
        target_angles = np.array(compute_head_angles(target or INITIAL_ESTIMATE))
        if target is None:
            target_angles[0] += SWEEP_ANGLES[self._sweep_count % len(SWEEP_ANGLES)]
            self._sweep_count += abs(target_angles[0] - self._angles[0]) <= 1.01 * HEAD_SPEED * seconds
        self._angles += (target_angles - self._angles).clip(-HEAD_SPEED * seconds, HEAD_SPEED * seconds)


class ObjectTracker(PositionKalmanFilter):
    """Predicts that between detections the object is stationary, or moves with the hand that grips it."""

    def __init__(self, sensors: Record, robot_params: Record) -> None:
        super().__init__(INITIAL_ESTIMATE)
        self._robot_params, self.is_held = robot_params, False
        self.hand = self._compute_hand_pose(sensors)
        """The pose of the hand's link, in the base's frame."""

    def _compute_hand_pose(self, sensors: Record) -> poses.Pose:
        tip = compute_tip_pose(self._robot_params["arm"], sensors["joint_pos"], allocate_jacobian())
        return poses.compose(tip, (g.scale(HUSKY_UR5.grasp_point, -1.0), g.IDENTITY))

    def advance(self, sensors: Record, base_motion: poses.Pose, seconds: float) -> None:
        """Predict over `seconds`. `base_motion` is the base's pose in the frame that it had at the last call."""
        hand, is_gripping = self._compute_hand_pose(sensors), bool(sensors["finger_contact"].all())
        held = is_gripping and self.is_held
        self.predict_state(poses.compose(hand, poses.invert(self.hand)) if held else poses.invert(base_motion), seconds)
        self.hand, self.is_held = hand, is_gripping


class ObjectLocalizer:
    """Searches for and tracks the object `target` during one episode."""

    def __init__(self, estimator: Estimator, target: Link, tracker: ObjectTracker, use_wrist: bool) -> None:
        self.tracker, self.estimator, self._name, self._use_wrist = tracker, estimator, target.name, use_wrist
        self._radius, self._miss_count = math.hypot(*target.colliders[0].size) / 2, 0

    def look(self, head: Camera, capture: Callable[[Camera, Window], np.ndarray]) -> None:
        self._miss_count += 1
        is_searching = not self.tracker.is_initialized or (
            self._miss_count % FULL_SEARCH_PERIOD == 0 and not self.tracker.is_held
        )
        for camera, link in ((head, poses.ORIGIN), (WRIST, self.tracker.hand))[: 1 + self._use_wrist]:
            pose = poses.compose(link, camera.pose)
            if view := (camera, camera.whole) if is_searching else self._compute_crop(camera, pose):
                intrinsics = crop_intrinsics(view[0].intrinsics, view[1])
                if detection := self.estimator.estimate(capture(*view), intrinsics, self._name):
                    if not np.isfinite([*detection.pos, detection.uncertainty]).all():
                        raise ValueError(f"the estimator returned a detection that is not finite: {detection}")
                    self.tracker.observe(
                        poses.apply(pose, g.vec(np.array(detection.pos))), pose[0], detection.uncertainty
                    )
                    self._miss_count = 0

    def _compute_crop(self, camera: Camera, pose: poses.Pose) -> tuple[Camera, Window] | None:
        """Return a downscaled camera and a crop around the predicted position: rendering dominates the step time."""
        pos = np.array(poses.apply(poses.invert(pose), self.tracker.pos))
        if pos[2] < self._radius:
            return None
        pixels = camera.intrinsics[0, 0] * self._radius / pos[2]
        camera = camera.scaled(
            4 * round(camera.width * min(1.0, MAX_RADIUS_PIXELS / pixels) / 4)
        )  # keeps it exactly 4:3
        centre, size = project(camera.intrinsics, pos), (camera.width, camera.height)
        half_size = (
            camera.intrinsics[0, 0] * (CROP_RADIUS_SCALE * self._radius + self.tracker.spread) / pos[2] + CROP_MARGIN
        )
        low, high = (np.rint(centre + side * half_size).clip(0, size).astype(int) for side in (-1, 1))
        return (camera, Window(*low.tolist(), *(high - low).tolist())) if (high - low).min() > CROP_MARGIN else None
