"""Localizes the cup by AprilTags in the wrist camera's image, and predicts it by odometry between detections.

A tag that fits on the cup is too small to read at a distance, so a larger one stands on a sign behind it.
"""

import math

import numpy as np

from ...core.task import Capture
from ...math import geometry as g
from ...math import poses
from ...math.compiled import Record, Records
from ...perception.tags import build_tag_shapes, find_tags
from ...physics.scene import Prop
from ...robots.camera import Camera, compute_camera_quat
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from ...robots.legged_params import DT, get_goal_origin
from ...robots.model import box
from .things import CUP_HEIGHT, rigid

IMAGE_PERIOD = 5  # control steps between images
SIGN_TAG = 0
LID_TAG = 1
SIGN_SIZE = 0.16
LID_SIZE = 0.03
SIGN_OFFSET = (0.35, 0.0, 0.1)  # from the cup's centre, in the site's frame
SIGN_LEAN = 0.6
LID_FILTER_GAIN = 0.5  # the weight of a new lid detection against the prediction

LID = build_tag_shapes(LID_TAG, LID_SIZE, (0.0, 0.0, CUP_HEIGHT / 2 + 0.0015))
SIGN = Prop(
    "sign",
    (
        rigid(
            "sign",
            1.0,
            box((0.01, 0.21, 0.21), (0.008, 0.0, 0.0), (0.0, SIGN_LEAN, 0.0)),
            details=(
                *build_tag_shapes(SIGN_TAG, SIGN_SIZE, rpy=(math.pi / 2 - SIGN_LEAN, 0.0, -math.pi / 2)),
                box((0.02, 0.02, 0.5), (0.03, 0.0, -0.25)),
            ),
        ),
    ),
    fixed=True,
)


class CupLocalizer:
    """`points` is (num_envs, 4): the cup's centre and the site's heading in the goal frame; zeros until first seen."""

    sign_offset = SIGN_OFFSET

    def __init__(self, hand: str, hand_point: g.Vec, num_envs: int) -> None:
        self.camera = Camera(
            hand, (0.02, 0.0, 0.055), compute_camera_quat(elevation=-0.25), 480, 360, field_of_view=75.0
        )
        self._from_hand_point = (g.sub(self.camera.pos, hand_point), self.camera.quat)
        self.points, self.has_seen_lid = np.zeros((num_envs, 4)), np.zeros(num_envs, bool)

    def update(self, env_state: Records, params: Record, env_ids: np.ndarray, capture: Capture) -> None:
        """Update `points` once per control step, from the sensors and the on-board estimates in `env_state`."""
        for env_index in env_ids.tolist():
            robot, point = env_state[env_index], self.points[env_index]
            if robot["steps"] == 0:
                point[:], self.has_seen_lid[env_index] = 0.0, False
            if point.any():
                yaw_change, (vx, vy, _) = robot["sensors"]["angular_velocity"][2] * DT, robot["onboard"]["odometry"]
                point[:] = (
                    *g.quat_rotate_inverse(g.from_yaw(yaw_change), g.sub(g.vec(point), (vx * DT, vy * DT, 0.0))),
                    point[3] - yaw_change,
                )
            if robot["steps"] % IMAGE_PERIOD == 0:
                self._update_from_image(env_index, capture(env_index, self.camera, None), robot, params)

    def _update_from_image(self, env_index: int, image: np.ndarray, env_state: Record, params: Record) -> None:
        sensors, point = env_state["sensors"], self.points[env_index]
        tilt = g.from_rpy(sensors["tilt"][0], sensors["tilt"][1], 0.0)
        base = (g.scale(get_goal_origin(params, tilt, env_state["onboard"]["height"]), -1.0), tilt)
        hand = poses.compose(base, compute_tip_pose(params["arm"], sensors["joint_pos"], allocate_jacobian()))
        camera, tags = poses.compose(hand, self._from_hand_point), find_tags(image, self.camera.intrinsics, 1.0)
        if LID_TAG in tags:
            centre = np.subtract(poses.apply(camera, g.scale(tags[LID_TAG][0], LID_SIZE)), (0, 0, CUP_HEIGHT / 2))
            point[:3] += (LID_FILTER_GAIN if self.has_seen_lid[env_index] else 1.0) * (centre - point[:3])
            self.has_seen_lid[env_index] = True
        elif SIGN_TAG in tags and not self.has_seen_lid[env_index]:
            sign, quat = poses.compose(camera, (g.scale(tags[SIGN_TAG][0], SIGN_SIZE), tags[SIGN_TAG][1]))
            right = g.rotate(quat, (1.0, 0.0, 0.0))
            heading = math.atan2(right[0], -right[1])
            point[:] = *g.sub(sign, g.rotate(g.from_yaw(heading), SIGN_OFFSET)), heading
