"""A PyBullet client that only renders. Its software renderer needs no GL library."""

import math
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..math import geometry as g
from ..math import poses
from ..physics.pybullet.client import get_geom_type, get_half_extents, pb, suppress_output, xyzw
from ..robots.camera import Camera, Window, crop_intrinsics, resize_intrinsics
from ..robots.model import Colour, Shape
from ..terrains.ground import FIELD
from .antialiasing import downsample_image
from .ground import LINE_SPACING, TILE_CELLS, TILE_SIZE, GroundPatch, build_grid
from .style import SKY_COLOUR, TILE_COLOURS
from .surfaces import load_surfaces

FAR_PLANE = 30.0
TILES_PER_SIDE = 9  # drawn on each side of the robot
FLOOR_RADIUS = (TILES_PER_SIDE - 1) * TILE_SIZE  # the floor reaches at least this far from its centre point
MAX_FACES_PER_BODY = 2700  # on macOS a visual shape holds 8,192 vertices


class Renderer:
    """Each of `groups` is the shapes of one rigid part. Every shape has bodies of its own, to keep its colour."""

    def __init__(
        self,
        groups: Sequence[Sequence[Shape]],
        window: bool,
        window_size: tuple[int, int] | None = None,
    ) -> None:
        if window and sys.platform == "linux" and not os.environ.get("DISPLAY"):
            raise RuntimeError(
                "a window needs a display, and DISPLAY is not set; use render_mode='rgb_array' or --video"
            )
        options = "--width={} --height={}".format(*window_size) if window_size else None
        with suppress_output():
            self.client = pb.connect(pb.GUI if window else pb.DIRECT, **({"options": options} if options else {}))
        self.close = weakref.finalize(self, _disconnect, self.client)
        for feature in (pb.COV_ENABLE_GUI, pb.COV_ENABLE_RENDERING):  # a window would redraw for every shape added
            pb.configureDebugVisualizer(feature, 0, physicsClientId=self.client)
        self._window_camera: tuple[float, float, float, g.Vec] | None = None
        self._bodies = [[(shape, self._add_shape(shape)) for shape in shapes] for shapes in groups]
        # By body id + 1. The sky's id is -1, and the floor's come last.
        body_groups = [group for group, shapes in enumerate(self._bodies) for _, bodies in shapes for _ in bodies]
        self._group_indices = np.array([-1, *body_groups, -1], np.int16)
        self._floor: list[int] = []
        self._patch: GroundPatch | None = None

    def _add_shape(self, shape: Shape) -> list[int]:
        if shape.kind != "mesh":
            sizes = {"radius": shape.radius, "halfExtents": get_half_extents(shape), "length": shape.length}
            return [self._add_body(get_geom_type(shape), rgbaColor=(*shape.colour, 1.0), **sizes)]
        bodies = []
        for vertices, normals, faces, colour in load_surfaces(shape):
            for start in range(0, len(faces), MAX_FACES_PER_BODY):
                used, indices = np.unique(faces[start : start + MAX_FACES_PER_BODY], return_inverse=True)
                bodies.append(self._add_mesh(vertices[used], normals[used], indices, rgbaColor=(*colour, 1.0)))
        return bodies

    def _add_mesh(self, vertices: np.ndarray, normals: np.ndarray, indices: np.ndarray, **material: Any) -> int:
        arrays = {"vertices": vertices.tolist(), "normals": normals.tolist(), "indices": indices.ravel().tolist()}
        return self._add_body(pb.GEOM_MESH, **arrays, **material)

    def _add_body(self, geom_type: int, **attributes: Any) -> int:
        visual = pb.createVisualShape(geom_type, physicsClientId=self.client, **attributes)
        return pb.createMultiBody(baseVisualShapeIndex=visual, useMaximalCoordinates=True, physicsClientId=self.client)

    def set_poses(self, group_poses: Sequence[poses.Pose], patch: GroundPatch) -> None:
        """Move each group to its pose in `group_poses`, and show `patch` as the floor."""
        if not pb.isConnected(self.client):
            raise RuntimeError("the window was closed")
        for pose, shapes in zip(group_poses, self._bodies, strict=True):
            for shape, bodies in shapes:
                pos, quat = poses.compose(pose, (shape.pos, shape.quat))
                for body in bodies:
                    pb.resetBasePositionAndOrientation(body, pos, xyzw(quat), self.client)
        if patch != self._patch:
            self._patch = patch
            if not (patch.terrain.is_flat and self._floor):
                self._build_floor(patch)
            self._move_floor(0.0)

    @contextmanager
    def hide_floor(self) -> Iterator[None]:
        """Leave the floor out of images, which saves most of their cost."""
        self._move_floor(-100 * FAR_PLANE)
        try:
            yield
        finally:
            self._move_floor(0.0)

    def _move_floor(self, z: float) -> None:
        x, y = self._patch.origin.tolist() if self._patch else (0, 0)
        for body in self._floor:
            pb.resetBasePositionAndOrientation(body, (x, y, z), (0, 0, 0, 1), self.client)

    def set_colours(self, group: int, colours: Sequence[Colour]) -> None:
        """Set the colour of each shape in `group`."""
        for (_, bodies), colour in zip(self._bodies[group], colours, strict=True):
            for body in bodies:
                pb.changeVisualShape(body, -1, rgbaColor=(*colour, 1.0), physicsClientId=self.client)

    def capture(self, camera: Camera, link: poses.Pose, window: Window, **light: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `window` of the camera's RGB image, and the index of the group that each pixel shows, or -1.

        `link` is the pose of the camera's link, and `light` holds options of PyBullet's `getCameraImage`.
        """
        frame, _, bodies = self._rasterize(camera, link, window, camera.smoothing, **light)
        groups = self._find_groups(bodies[:: camera.smoothing, :: camera.smoothing])
        return downsample_image(frame, camera.smoothing), groups

    def capture_depth(self, camera: Camera, link: poses.Pose, **light: Any) -> tuple[np.ndarray, ...]:
        """Return the camera's RGB image, its depth in metres, and a mask of the pixels that show the floor or sky."""
        frame, depth_buffer, bodies = self._rasterize(camera, link, camera.whole, 1, **light)
        depth_buffer = np.asarray(depth_buffer, np.float32).reshape(bodies.shape)
        depth = FAR_PLANE * camera.near / (FAR_PLANE - (FAR_PLANE - camera.near) * depth_buffer)
        return frame, depth, self._find_groups(bodies) < 0

    def _find_groups(self, bodies: np.ndarray) -> np.ndarray:
        return self._group_indices.take(bodies + 1, mode="clip")

    def _rasterize(
        self, camera: Camera, link: poses.Pose, window: Window, supersampling: int, **light: Any
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """Return the RGB image, PyBullet's depth buffer and each pixel's body id."""
        width, height = window.width * supersampling, window.height * supersampling
        (fx, _, cx), (_, fy, cy), _ = resize_intrinsics(crop_intrinsics(camera.intrinsics, window), supersampling)
        depth = FAR_PLANE - camera.near
        # The renderer samples each pixel at its bottom left corner, and not at its centre.
        projection: Any = [
            [2 * fx / width, 0, 1 - 2 * cx / width, 0],
            [0, 2 * fy / height, 2 * (cy + 1) / height - 1, 0],
            [0, 0, -(FAR_PLANE + camera.near) / depth, -2 * FAR_PLANE * camera.near / depth],
            [0, 0, -1, 0],
        ]
        view = np.diag([1, -1, -1, 1]) @ poses.to_matrix(poses.invert(poses.compose(link, camera.pose)))
        matrices = view.ravel("F"), np.ravel(projection, "F")
        _, _, rgba, depth_buffer, bodies = pb.getCameraImage(
            width, height, *matrices, renderer=pb.ER_TINY_RENDERER, physicsClientId=self.client, **light
        )
        pixels = np.asarray(rgba, np.uint8).reshape(height, width, 4)
        bodies = np.reshape(bodies, (height, width))
        np.putmask(pixels.view(np.uint32), bodies < 0, np.array([*SKY_COLOUR, 255], np.uint8).view(np.uint32))
        return np.stack([pixels[..., channel] for channel in range(3)], axis=-1), depth_buffer, bodies

    def set_window_camera(self, distance: float, azimuth: float, elevation: float, target: g.Vec) -> None:
        """Follow `target`. After the first call, the angles and the distance are controlled by the mouse."""
        if self._window_camera is None:
            self._window_camera = (0.6 * distance, azimuth - 90, -elevation, target)
            pb.configureDebugVisualizer(pb.COV_ENABLE_RENDERING, 1, physicsClientId=self.client)
        yaw, pitch, distance, shown_target = pb.getDebugVisualizerCamera(self.client)[8:12]
        is_current = (
            distance > 0 and math.dist(shown_target, self._window_camera[3]) < 1e-3
        )  # the window may not have caught up
        self._window_camera = (distance, yaw, pitch, target) if is_current else (*self._window_camera[:3], target)
        pb.resetDebugVisualizerCamera(*self._window_camera, self.client)

    def _build_floor(self, patch: GroundPatch) -> None:
        """Build the floor from two meshes, one for each colour of a chequerboard."""
        while self._floor:
            pb.removeBody(self._floor.pop(), self.client)
        radius = TILES_PER_SIDE * TILE_CELLS
        x = y = LINE_SPACING * np.arange(-radius, radius + 1, 1 if patch.record["kind"] == FIELD else TILE_CELLS)
        if patch.has_risers:
            x, y = (np.union1d(x, lines[abs(lines) < x[-1]]) for lines in map(patch.list_riser_lines, (0, 1)))
        vertices, normals, cells = build_grid(patch, x, y)
        parity = np.add.outer(*((lines[:-1] + lines[1:]) / 2 // TILE_SIZE for lines in (y, x))) % 2
        for shade, colour in enumerate(TILE_COLOURS):
            indices = cells[parity == shade]
            self._floor.append(self._add_mesh(vertices, normals, indices, rgbaColor=colour, specularColor=(0, 0, 0)))


def _disconnect(client: int) -> None:
    with suppress_output():
        if pb.isConnected(client):
            pb.disconnect(client)
