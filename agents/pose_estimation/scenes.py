"""Generates random static scenes of the Husky, a desk, the objects and clutter, and renders them."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses
from maniploco_envs.perception.opencv import cv2
from maniploco_envs.rendering.display import HIDDEN
from maniploco_envs.rendering.ground import find_flat_patch
from maniploco_envs.rendering.renderer import Renderer
from maniploco_envs.robots.camera import Camera, Window, project
from maniploco_envs.robots.husky import HUSKY_UR5
from maniploco_envs.robots.husky_cameras import WRIST, compute_head_angles, get_head_camera
from maniploco_envs.robots.kinematics import compute_link_poses, step_inverse_kinematics
from maniploco_envs.robots.model import Shape, box, cylinder, sphere
from maniploco_envs.robots.objects import DESK, DESK_DEPTH, DESK_WIDTH, MAX_DESK_HEIGHT, OBJECTS
from maniploco_envs.tasks.husky import params

from .shapes import compute_surface_points

ROBOT = HUSKY_UR5.robot
DESK_GROUP = len(ROBOT.links)
FIRST_OBJECT = DESK_GROUP + 1
CLUTTER_COUNT = 12  # of each kind
NEAR_FRACTION = 0.55  # of scenes with the object within the arm's reach


class SceneView(NamedTuple):
    camera: Camera
    link: poses.Pose
    """The world pose of the camera's link."""
    objects: list[poses.Pose]
    """In the camera's frame, in the order of OBJECTS."""


def _create_clutter() -> list[Shape]:
    sizes = np.exp(np.random.default_rng(0).uniform(math.log(0.025), math.log(0.25), (3, CLUTTER_COUNT, 3))).tolist()
    return [
        *(box((x, y, z)) for x, y, z in sizes[0]),
        *(cylinder(x / 3, z) for x, _, z in sizes[1]),
        *(sphere(x / 3) for x, _, _ in sizes[2]),
    ]


class SceneGenerator:
    """`sample_scene` arranges a scene, and `render_image` renders any number of images of it."""

    def __init__(self) -> None:
        self._clutter_shapes = _create_clutter()
        self._groups = [link.visuals for link in (*ROBOT.links, DESK, *OBJECTS)] + [
            (each,) for each in self._clutter_shapes
        ]
        self.renderer = Renderer(self._groups, window=False)
        self._robot_params = params.build_robot_params(HUSKY_UR5)[0]
        self._light: dict[str, Any] = {}

    def sample_scene(
        self, rng: np.random.Generator, target: int, wrist: bool = False, decoy: bool = False
    ) -> SceneView:
        """Arrange a scene whose camera roughly faces the object `target`. With `decoy`, clutter replaces it."""
        near = wrist or rng.random() < NEAR_FRACTION
        if near:
            x, y = rng.uniform(0.75, 1.25), rng.uniform(-0.4, 0.15)
        else:
            x, y, _ = g.from_spherical((rng.uniform(1.1, 2.8), 0.0, rng.uniform(-0.7, 0.6)))
        top = rng.triangular(0.05, 0.15, MAX_DESK_HEIGHT)
        desk_quat = g.from_yaw(rng.normal(0, 0.4))
        centre = poses.apply(((x, y, top), desk_quat), _sample_desk_offset(rng))
        desk = (g.sub(centre, (0.0, 0.0, MAX_DESK_HEIGHT / 2)), desk_quat)

        solids = [link.colliders[0] for link in OBJECTS] + self._clutter_shapes
        solid_poses, clutter_density = [HIDDEN] * len(solids), rng.uniform(-0.15, 0.45)
        solid_poses[target] = target_pose = _sample_resting_pose(rng, solids[target], (x, y, top))
        for index, solid in enumerate(solids):
            if index != target and rng.random() < clutter_density * (1.8 if index < len(OBJECTS) else 0.7):
                position = poses.apply((centre, desk_quat), _sample_desk_offset(rng))
                if rng.random() < 0.6:
                    position = (x + rng.uniform(-0.4, 1.5), y + rng.uniform(-1.0, 1.0), 0.0)
                if math.hypot(position[0] - x, position[1] - y) > (max(solid.size[:2]) + solids[target].size[0]) * 0.6:
                    solid_poses[index] = _sample_resting_pose(rng, solid, position)
        if decoy:
            decoy_index = int(rng.integers(len(OBJECTS), len(solids)))
            solid_poses[target] = HIDDEN
            solid_poses[decoy_index] = _sample_resting_pose(rng, solids[decoy_index], (x, y, top))

        base = (0.0, 0.0, HUSKY_UR5.base_height)
        in_base = g.sub(target_pose[0], base)
        links = compute_link_poses(
            ROBOT, base, g.IDENTITY, self._sample_joint_positions(rng, in_base if near else None, solids[target])
        )
        self.renderer.set_poses([*links, desk, *solid_poses], find_flat_patch(base))
        self._randomize_appearance(rng)

        pan, tilt = np.add(compute_head_angles(in_base), rng.normal(0, 0.13, 2)).tolist()
        camera = WRIST if wrist else get_head_camera(pan, tilt)
        camera = replace(camera, quat=g.multiply(camera.quat, g.from_yaw(rng.normal(0, 0.06))))
        link = links[ROBOT.link_index[camera.link]]
        to_camera = poses.invert(poses.compose(link, camera.pose))
        solid_poses[target] = target_pose
        return SceneView(camera, link, [poses.compose(to_camera, pose) for pose in solid_poses[: len(OBJECTS)]])

    def _sample_joint_positions(self, rng: np.random.Generator, grasp_point: g.Vec | None, solid: Shape) -> np.ndarray:
        """Place the hand anywhere in its workspace, or on an approach from above to `grasp_point`."""
        angles, (low, high) = ROBOT.get_joint_values("default"), HUSKY_UR5.workspace
        hand = rng.uniform(low, high)
        if grasp_point:
            remaining = rng.uniform(0, 1) ** 1.5
            hand = np.add(grasp_point, [*rng.normal(0, 0.005 + 0.06 * remaining, 2), 0.005 + 0.3 * remaining]).clip(
                low, high
            )
            angles[params.ARM_JOINT_COUNT : params.ARM_JOINT_COUNT + params.FINGER_COUNT] = rng.uniform(
                solid.size[1] / 2, angles[params.ARM_JOINT_COUNT]
            )
        for _ in range(15):
            step_inverse_kinematics(self._robot_params["arm"], angles, g.vec(hand), HUSKY_UR5.hand_down, 0.5, 0.03, 0.1)
        return angles

    def _randomize_appearance(self, rng: np.random.Generator) -> None:
        """Randomize lighting and colours. Colour identifies the objects, so theirs are only perturbed."""
        has_random_colours = rng.random() < 0.7
        for group, shapes in enumerate(self._groups):
            colours = np.array([shape.colour for shape in shapes]).reshape(-1, 3)
            probability = 1.0 if group >= FIRST_OBJECT + len(OBJECTS) else 0.8 if group == DESK_GROUP else 0.15
            if (
                not FIRST_OBJECT <= group < FIRST_OBJECT + len(OBJECTS)
                and (has_random_colours or probability == 1)
                and rng.random() < probability
            ):
                colours = rng.random(colours.shape)
            self.renderer.set_colours(group, (colours + rng.normal(0, 0.035, colours.shape)).clip(0, 1).tolist())
        self._light = {
            "lightDirection": g.from_spherical((4.0, rng.uniform(0.2, 1.5), rng.uniform(-math.pi, math.pi))),
            "lightColor": rng.uniform(0.75, 1.0, 3).tolist(),
            "lightAmbientCoeff": rng.uniform(0.35, 0.7),
            "lightDiffuseCoeff": rng.uniform(0.2, 0.6),
            "lightSpecularCoeff": rng.uniform(0.0, 0.15),
        }

    def render_image(
        self, rng: np.random.Generator, scene_view: SceneView, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the image, with random desk and background textures, and each object's visible fraction."""
        image, groups = self.renderer.capture(scene_view.camera, scene_view.link, window, **self._light)
        for group, probability in ((-1, 0.6), (DESK_GROUP, 0.35)):
            if rng.random() < probability:
                mask = (groups == group).view(np.uint8)
                cv2.copyTo(cv2.addWeighted(image, 0.3, _sample_texture(rng, window), 0.7, 0), mask, image)
        rows, columns = np.ogrid[window.top : window.top + window.height, window.left : window.left + window.width]
        outside = (rows < 0) | (rows >= scene_view.camera.height) | (columns < 0) | (columns >= scene_view.camera.width)
        image[outside], groups[outside] = 0, -1
        pixel_counts = np.bincount(groups.ravel() + 1, minlength=len(self._groups) + 1)[FIRST_OBJECT + 1 :]
        visible_fractions = [
            pixel_counts[object_index] / _compute_projected_area(scene_view, object_index)
            if pixel_counts[object_index]
            else 0.0
            for object_index in range(len(OBJECTS))
        ]
        return image, np.minimum(visible_fractions, 1.0)


def _sample_desk_offset(rng: np.random.Generator) -> g.Vec:
    return (rng.uniform(-0.45, 0.45) * DESK_DEPTH, rng.uniform(-0.45, 0.45) * DESK_WIDTH, 0.0)


def _sample_resting_pose(rng: np.random.Generator, solid: Shape, position: g.Vec) -> poses.Pose:
    """Sample a pose on the surface point `position`: mostly upright, sometimes tilted or on its side."""
    tilt = float(rng.choice([0.0, rng.normal(0, 0.25), math.pi / 2], p=[0.8, 0.13, 0.07]))
    quat = g.from_rpy(tilt, 0.0, rng.uniform(-math.pi, math.pi))
    if solid.kind == "box" and rng.random() < 0.5:
        quat = g.from_rpy(0.0, tilt, rng.uniform(-math.pi, math.pi))
    height = np.abs(poses.rotation_matrix(quat)[2]) @ solid.size if solid.kind != "sphere" else solid.size[2]
    return g.add(position, (0.0, 0.0, height / 2)), quat


def _sample_texture(rng: np.random.Generator, window: Window) -> np.ndarray:
    cells = np.exp(rng.uniform(0, 3.3, 2)).astype(int)
    coarse = rng.uniform(30, 225, 3) + rng.normal(0, 1, (*cells, rng.choice([1, 3]))) * rng.uniform(5, 60)
    interpolation = cv2.INTER_NEAREST if rng.random() < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(coarse.clip(0, 255).astype(np.uint8), (window.width, window.height), interpolation=interpolation)


def _compute_projected_area(scene_view: SceneView, object_index: int) -> float:
    """Return the object's area in pixels, without occlusion or clipping at the image's border."""
    pos, quat = scene_view.objects[object_index]
    points = compute_surface_points(object_index, 7) @ poses.rotation_matrix(quat).T + pos
    if points[:, 2].min() < scene_view.camera.near:
        return math.inf
    return max(cv2.contourArea(cv2.convexHull(project(scene_view.camera.intrinsics, points).astype(np.float32))), 1.0)
