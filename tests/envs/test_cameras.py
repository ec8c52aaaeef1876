"""On-board camera images match the pinhole model, and OpenCV detects the rendered tags."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import HUSKY, LEGGED
from scipy.spatial.transform import Rotation

from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses
from maniploco_envs.math.poses import ORIGIN
from maniploco_envs.perception.tags import build_tag_shapes, find_tags
from maniploco_envs.rendering.ground import find_flat_patch
from maniploco_envs.rendering.renderer import Renderer
from maniploco_envs.robots.camera import Camera, Window, compute_camera_quat, project
from maniploco_envs.robots.model import sphere

LINK_POSE = ((0.0, 0.0, 5.0), g.IDENTITY)  # high above the floor


def create_renderer(shapes):
    renderer = Renderer([shapes], False)
    renderer.set_poses([LINK_POSE], find_flat_patch(ORIGIN[0]))
    return renderer


@pytest.mark.parametrize("smoothing", [1, 2])
def test_rendered_point_matches_intrinsics_projection(smoothing):
    camera = Camera("any", width=320, height=200, field_of_view=90, smoothing=smoothing)
    offsets = []
    for left, up in np.random.default_rng(0).uniform(-0.3, 0.3, (12, 2)):
        renderer = create_renderer([sphere(0.06, (1.0, left, up), (0.0, 0.0, 0.0))])
        image, _ = renderer.capture(camera, LINK_POSE, Window(80, 20, 160, 160), lightSpecularCoeff=0)
        rows, columns = np.nonzero(image[..., 2] < 100)
        offsets.append([80 + columns.mean() - (159.5 - 160 * left), 20 + rows.mean() - (99.5 - 160 * up)])
        renderer.close()
    assert np.abs(np.mean(offsets, axis=0)).max() < 0.15


def test_window_equals_crop_of_full_image(make):
    env = make(HUSKY).unwrapped
    env.reset(seed=0)
    camera = Camera("chassis", (0.4, 0.0, 0.57), compute_camera_quat(0.0, -0.3))
    full_image, crop = env.display.capture(0, camera), env.display.capture(0, camera, Window(200, 100, 150, 220))
    assert full_image.shape == (480, 640, 3) and crop.std() > 10
    assert (np.abs(full_image[100:320, 200:350].astype(int) - crop).max(-1) > 2).mean() < 0.002
    with pytest.raises(ValueError, match="unknown link 'head'"):
        env.display.capture(0, replace(camera, link="head"))


def test_camera_image_includes_markers(make):
    env = make(LEGGED).unwrapped
    env.reset(seed=0)
    trunk = env.batch.task.scene.robot.links[0].name
    red, green, blue = env.display.capture(0, Camera(trunk, (1.0, 0.0, 0.2), compute_camera_quat(np.pi))).astype(int).T
    assert ((green > 2 * red) & (green > 2 * blue)).sum() > 50


@pytest.mark.parametrize("tag_id", [0, 586])
def test_rendered_tag_is_detected_at_its_pose(tag_id):
    camera, pos, rpy = Camera("any", quat=g.IDENTITY), (0.05, -0.08, 0.5), (2.7, 0.4, 1.0)
    image, _ = create_renderer(build_tag_shapes(tag_id, 0.1, pos, rpy)).capture(camera, LINK_POSE, camera.whole)
    ((found_id, (found_pos, found_quat)),) = find_tags(image, camera.intrinsics, 0.1).items()
    assert found_id == tag_id
    np.testing.assert_allclose(found_pos, pos, atol=0.004)
    rotation_error = Rotation.from_quat(found_quat, scalar_first=True) * Rotation.from_euler("xyz", rpy).inv()
    assert np.degrees(rotation_error.magnitude()) < 1
    assert find_tags(image[:100], camera.intrinsics, 0.1) == {}
    with pytest.raises(ValueError, match="RGB array of uint8"):
        find_tags(image / 255, camera.intrinsics, 0.1)


def test_legged_images_show_the_job_and_leave_its_points_observed(make):
    keywords = {"engine": "mujoco", "surface": "floor"}
    env = make("maniploco/LeggedPick-v1", images=["head", "wrist"], image_width=240, **keywords)
    observation, _ = env.reset(seed=0)
    expected, _ = make("maniploco/LeggedPick-v1", **keywords).reset(seed=0)
    assert observation in env.observation_space and (observation["work"] == expected["work"]).all()
    batch = env.unwrapped.batch
    camera = batch.task.get_cameras(0)["head"].scaled(240)
    camera_pose = poses.compose(batch.display.get_link_pose(0, camera.link), camera.pose)
    cup = np.array(poses.apply(poses.invert(camera_pose), tuple(batch.task.points["target"][0])))
    column, row = project(camera.intrinsics, cup).round().astype(int)
    red, green, _ = observation["head_image"][row, column].astype(int)
    assert red > 2 * green and observation["wrist_image"].std() > 5
