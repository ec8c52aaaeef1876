"""Tag poses follow the official AprilTag orientation and the lens model."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from maniploco_envs.perception.tags import build_tag_shapes, find_tags

# Tag 0 of 36h11 as the AprilTag library draws it, from the top row down; # is black.
TAG_ROWS = ("########", "#..#.#.#", "##...#.#", "##..####", "#.#.####", "##.#..##", "####.###", "########")
IS_BLACK = np.array([[cell == "#" for cell in row] for row in TAG_ROWS])
INTRINSICS = np.array([[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]])
TAG_SIZE = 0.1


def render_image(position, rotation, distortion=None):
    """Intersect each pixel's ray with the tag's plane, in which x is right and y is up."""
    pixels = (np.stack(np.meshgrid(np.arange(1280), np.arange(960)), axis=-1).reshape(-1, 1, 2) - 0.5) / 2
    points = cv2.undistortPoints(pixels, INTRINSICS, distortion).reshape(-1, 2)
    rays, origin = (
        np.column_stack([points, np.ones(len(points))]) @ rotation.as_matrix(),
        rotation.inv().apply(-position),
    )
    x, y, _ = (origin - rays * origin[2] / rays[:, 2:]).T
    rows, columns = (np.floor(5 + 8 * values / TAG_SIZE).clip(0, 9).astype(int) for values in (-y, x))
    image = np.where(np.pad(IS_BLACK, 1)[rows, columns], 0, 255).astype(np.uint8).reshape(960, 1280)
    return cv2.cvtColor(cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)


def test_official_image_gives_the_documented_axes():
    position, rotation = np.array([0.02, -0.03, 0.4]), Rotation.from_euler("xyz", (2.8, 0.3, 0.1))
    found_position, found_quat = find_tags(render_image(position, rotation), INTRINSICS, TAG_SIZE)[0]
    np.testing.assert_allclose(found_position, position, atol=0.002)
    assert np.degrees((Rotation.from_quat(found_quat, scalar_first=True) * rotation.inv()).magnitude()) < 1


def test_shapes_draw_the_official_image():
    _, *black_boxes = build_tag_shapes(0, 8.0)
    row_indices = [round(3.5 - shape.pos[1]) for shape in black_boxes]
    assert np.bincount(row_indices).tolist() == [len(row.replace(".", " ").split()) for row in TAG_ROWS]


def test_distortion_coefficients_are_applied():
    position, distortion = np.array([0.15, 0.1, 0.4]), np.array([-0.25, 0.08, 0.001, -0.002, 0])
    image = render_image(position, Rotation.from_euler("xyz", (2.9, 0.2, 0)), distortion)
    assert np.linalg.norm(find_tags(image, INTRINSICS, TAG_SIZE, distortion)[0][0] - position) < 0.003
    assert np.linalg.norm(find_tags(image, INTRINSICS, TAG_SIZE)[0][0] - position) > 0.02


@pytest.mark.parametrize(
    ("intrinsics", "distortion", "message"),
    [(INTRINSICS, (0.1, 0.2), "distortion must be 4, 5"), (np.zeros((3, 3)), (), "intrinsics must be")],
)
def test_invalid_camera_model_is_refused(intrinsics, distortion, message):
    with pytest.raises(ValueError, match=message):
        find_tags(np.zeros((8, 8, 3), np.uint8), intrinsics, TAG_SIZE, distortion)
