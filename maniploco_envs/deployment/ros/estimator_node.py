"""The node that turns a camera's images into the object's pose in the base's frame."""

from collections import deque
from typing import Any

from std_msgs.msg import Header

from ... import validation
from ...math import poses
from ...perception.cuboids import CUBOIDS
from ...perception.estimator import SHIPPED, load_estimator
from ..camera import decode_image, parse_camera_pose, undistort_image
from . import topics
from .node import BaseNode, create_pose_message, flatten_pose, get_stamp_seconds

MAX_POSE_GAP = 0.05  # s between an image and the camera's pose that is used for it


class EstimatorNode(BaseNode):
    """A fixed camera's pose is the parameter `camera_pose`; a moving one's comes on the topic of that name."""

    def __init__(self, name: str, estimator: str | None) -> None:
        super().__init__("maniploco_estimator")
        if estimator in (None, SHIPPED):
            validation.check_choice("object", name, CUBOIDS)
        self._name, self._estimator = name, load_estimator(estimator or SHIPPED)
        self._frame, self._info = self.read_parameter("base_frame", topics.BASE_FRAME), None
        self._pose_messages: deque[Any] = deque(maxlen=500)
        values, order = self.read_parameter("camera_pose", [0.0] * 7), self.read_parameter("camera_pose_order", "")
        self._fixed_pose = parse_camera_pose(values, order) if any(values) else None
        if self._fixed_pose is None:
            self.subscribe(topics.CAMERA_POSE, lambda message: self._pose_messages.append(message))
        self.subscribe(topics.CAMERA_INFO, lambda message: setattr(self, "_info", message))
        self.subscribe(topics.IMAGE, self._process_image)
        self._publish_object = self.advertise(topics.OBJECT)

    def _get_camera_pose(self, stamp: float) -> poses.Pose:
        if self._fixed_pose:
            return self._fixed_pose
        message = min(self._pose_messages, key=lambda each: abs(get_stamp_seconds(each.header) - stamp), default=None)
        if message is None or abs(get_stamp_seconds(message.header) - stamp) > MAX_POSE_GAP:
            raise ValueError(f"there is no camera_pose within {MAX_POSE_GAP} s of its stamp")
        if message.header.frame_id not in ("", self._frame):
            raise ValueError(f"camera_pose must be in the frame {self._frame!r}, not {message.header.frame_id!r}")
        return parse_camera_pose(flatten_pose(message.pose), "wxyz")

    def _process_image(self, image: Any) -> None:
        try:
            if self._info is None:
                raise ValueError("no camera_info has been received")
            camera_pose = self._get_camera_pose(get_stamp_seconds(image.header))
            pixels, intrinsics = undistort_image(decode_image(image), self._info)
        except ValueError as error:  # not fatal: a driver may change its mode, and the two topics change separately
            self.get_logger().error(f"skipped an image: {error}", throttle_duration_sec=5)
            return
        if detection := self._estimator.estimate(pixels, intrinsics, self._name):
            pose = poses.compose(camera_pose, poses.from_array([*detection.pos, *detection.quat]))
            self._publish_object(create_pose_message(Header(stamp=image.header.stamp, frame_id=self._frame), pose))
