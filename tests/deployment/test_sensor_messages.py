"""IMU and camera messages are interpreted as REP 145 and sensor_msgs specify."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("rclpy", reason="needs the extra [ros], which `make test` installs on Linux")

from sensor_msgs import msg as messages

from maniploco_envs.deployment.camera import decode_image, parse_camera_pose, undistort_image
from maniploco_envs.deployment.imu import ImuConverter
from maniploco_envs.deployment.ros.node import fill
from maniploco_envs.math import geometry as g
from maniploco_envs.perception.opencv import cv2
from maniploco_envs.robots.camera import compute_camera_quat, project

INTRINSICS = np.array([[500.0, 0.0, 322.0], [0.0, 510.0, 236.0], [0.0, 0.0, 1.0]])
POINT = np.array([0.25, 0.15, 1.0])


@pytest.mark.parametrize("frame", ["imu_link", "imu_link_ned"])
@pytest.mark.parametrize("mount_rpy", [(0.0, 0.0, 0.0), (math.pi, 0.0, 0.0), (0.3, -0.5, math.pi / 2)])
def test_imu_is_converted_to_base_axes(frame, mount_rpy):
    base_rpy, base_velocity = (0.1, -0.2, 0.7), (0.4, 0.5, -0.6)
    mount, message = Rotation.from_euler("xyz", mount_rpy), messages.Imu()
    world_rotation = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]] if frame.endswith("ned") else np.eye(3))
    message.header.frame_id = frame
    fill(message.orientation, np.roll((world_rotation * Rotation.from_euler("xyz", base_rpy) * mount).as_quat(), 1))
    fill(message.angular_velocity, mount.inv().apply(base_velocity))
    orientation, velocity = ImuConverter([frame], mount_rpy).convert(message)
    np.testing.assert_allclose([g.to_rpy(orientation), velocity], [base_rpy, base_velocity], atol=1e-9)


@pytest.mark.parametrize("field", ["orientation", "angular_velocity"])
def test_unreported_imu_field_is_refused(field):
    message = messages.Imu()
    getattr(message, f"{field}_covariance")[0] = -1
    with pytest.raises(ValueError, match=f"does not report its {field}"):
        ImuConverter().convert(message)


def test_unknown_imu_frame_is_refused():
    message = messages.Imu()
    message.header.frame_id = "camera_imu_optical_frame"
    with pytest.raises(ValueError, match=r"camera_imu_optical_frame.*imu_frame"):
        ImuConverter(["imu_link"]).convert(message)


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("", []),
        ("plumb_bob", [-0.3, 0.1, 0.002, -0.001, 0.0]),
        ("rational_polynomial", [-0.3, 0.1, 0.0, 0.0, 0.0, 0.1, 0.0, 0.0]),
        ("equidistant", [0.05, -0.02, 0.0, 0.0]),
        ("equidistant", [0.0] * 4),
    ],
)
@pytest.mark.parametrize("binning", [(0, 0), (2, 2), (4, 2)])
@pytest.mark.parametrize("roi", [(0, 0, 0, 0), (100, 60, 480, 360)])
def test_undistorted_image_matches_its_intrinsics(model, coefficients, binning, roi):
    if model == "equidistant":
        pixel = cv2.fisheye.distortPoints(POINT[None, None, :2], INTRINSICS, np.array(coefficients))
    else:
        pixel = cv2.projectPoints(POINT[None], np.zeros(3), np.zeros(3), INTRINSICS, np.array(coefficients))[0]
    sensor = 255 * np.exp(-((np.indices((640, 480)).T - pixel.ravel()) ** 2).sum(-1) / 72)
    (left, top, width, height), (step_x, step_y) = roi if any(roi) else (0, 0, 640, 480), np.maximum(binning, 1)
    raw = sensor[top : top + height, left : left + width].reshape(height // step_y, step_y, -1, step_x).mean((1, 3))
    info = messages.CameraInfo(width=640, height=480, k=INTRINSICS.ravel(), distortion_model=model, d=coefficients)
    info.binning_x, info.binning_y = binning
    info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = roi

    pixels, intrinsics = undistort_image(np.dstack([raw.astype(np.uint8)] * 3), info)
    centroid = np.average(np.indices(raw.shape)[::-1].reshape(2, -1), 1, pixels[..., 0].ravel())
    np.testing.assert_allclose(centroid, project(intrinsics, POINT), atol=0.15)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": np.zeros(9)}, "uncalibrated"),
        ({"binning_x": 2}, "the image is 640x480, .* describes 320x480"),
        ({"distortion_model": "omni", "d": [0.1] * 4}, "unknown distortion model 'omni'"),
        ({"distortion_model": "equidistant", "d": [0.1] * 5}, "has 5 coefficients"),
    ],
)
def test_invalid_camera_info_names_cause(fields, message):
    info = messages.CameraInfo(**{"width": 640, "height": 480, "k": INTRINSICS.ravel()} | fields)
    with pytest.raises(ValueError, match=message):
        undistort_image(np.zeros((480, 640, 3), np.uint8), info)


@pytest.mark.parametrize(("encoding", "pixel"), [("rgb8", b"\1\2\3"), ("bgr8", b"\3\2\1"), ("bgra8", b"\3\2\1\7")])
def test_padded_image_is_decoded_as_rgb(encoding, pixel):
    row = pixel * 3 + b"\0"
    image = messages.Image(width=3, height=2, step=len(row), encoding=encoding, data=row * 2)
    np.testing.assert_array_equal(decode_image(image), np.broadcast_to([1, 2, 3], (2, 3, 3)))
    image.height = 3
    with pytest.raises(ValueError, match="does not match width=3, height=3"):
        decode_image(image)


def test_ambiguous_camera_pose_requires_order():
    w, x, y, z = compute_camera_quat(elevation=-0.4)
    for order, quaternion in (("wxyz", [w, x, y, z]), ("xyzw", [x, y, z, w])):
        assert parse_camera_pose([0.4, 0.0, 0.6, *quaternion], order)[1] == pytest.approx((w, x, y, z))
        with pytest.raises(ValueError, match="camera_pose_order"):
            parse_camera_pose([0.4, 0.0, 0.6, *quaternion], "")
    assert parse_camera_pose([0.4, 0.0, 0.6, 0.5, -0.5, 0.5, -0.5], "")[1] == (0.5, -0.5, 0.5, -0.5)
