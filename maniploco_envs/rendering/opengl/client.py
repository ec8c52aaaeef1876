"""Describes an environment's scene and frames to the rendering process."""

import itertools
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from ...math import poses
from ...robots.model import Shape
from ..ground import TILE_SIZE, GroundPatch, build_wide_ground
from ..surfaces import load_surfaces
from ..viewpoint import FrameSettings, Viewpoint
from .messages import FrameRequest, Geom, SceneDescription, Triangles
from .process import RenderProcess

MIN_HALF_SIZE = 1e-6  # m; MuJoCo refuses 0

_scene_ids = itertools.count()


class OpenGLRenderer:
    """Each of `groups` is the shapes of one rigid part. Dropping the object releases its scene and its process."""

    def __init__(
        self,
        process: RenderProcess,
        groups: Sequence[Sequence[Shape]],
        patch: GroundPatch,
        settings: FrameSettings,
    ) -> None:
        self.process = process
        self._patch = patch
        self._scene_id = next(_scene_ids)
        process.open_scene_ids.add(self._scene_id)
        weakref.finalize(self, process.open_scene_ids.discard, self._scene_id)
        self._unsent_description: SceneDescription | None = SceneDescription(
            list(_list_geoms(groups)),
            self._build_ground(),
            TILE_SIZE,
            settings.width,
            settings.height,
            settings.fog_range,
            settings.shadow_radius,
        )

    def render_frame(self, group_poses: Sequence[poses.Pose], viewpoint: Viewpoint, patch: GroundPatch) -> np.ndarray:
        previous_patch, self._patch = self._patch, patch
        request = FrameRequest(
            scene_id=self._scene_id,
            description=self._unsent_description,
            ground=None if patch == previous_patch else self._build_ground(),
            group_transforms=np.array([poses.to_matrix(pose) for pose in group_poses]),
            camera_transform=poses.to_matrix(poses.compose(viewpoint.link_pose, viewpoint.camera.pose)),
            focal_length=viewpoint.camera.intrinsics[0, 0],
            near=viewpoint.camera.near,
            focus=viewpoint.focus,
            light_direction=viewpoint.light_direction,
        )
        frame = self.process.request_frame(request)
        self._unsent_description = None
        return frame

    def _build_ground(self) -> Triangles:
        return Triangles(*build_wide_ground(self._patch)[:3])


def _list_geoms(groups: Sequence[Sequence[Shape]]) -> Iterator[Geom]:
    for group, shapes in enumerate(groups):
        for shape in shapes:
            transform = poses.to_matrix((shape.pos, shape.quat))
            if shape.kind == "mesh":
                for vertices, normals, faces, colour in load_surfaces(shape):
                    yield Geom(group, transform, colour, "mesh", (), Triangles(vertices, normals, faces))
            else:
                sizes = shape.size if shape.kind == "box" else (2 * shape.radius, shape.length, 0.0)
                half_sizes = tuple(max(size / 2, MIN_HALF_SIZE) for size in sizes)
                yield Geom(group, transform, shape.colour, shape.kind, half_sizes, None)
