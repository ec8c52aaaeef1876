"""The page's 3D scene. The world moves under the browser's camera, which so follows the robot."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import trimesh
import viser

from ..math import geometry as g
from ..math import poses
from ..rendering.display import Display
from ..rendering.ground import TILE_SIZE, GroundPatch, build_wide_ground
from ..rendering.style import SKY_COLOUR
from ..rendering.surfaces import Surface, compute_vertex_normals, load_surfaces
from ..robots.model import GREY, Shape

WORLD = "/world"
FOLLOW_GAIN = 0.15  # per update; it keeps the trunk's sway out of the camera's motion
HIDDEN_BELOW = -5.0  # m; tasks hide a group by moving it far below the ground
VIEW_MARGIN = 1.4  # scales the field of view, so that the hand's whole workspace is in view
GRID_COLOUR = (90, 100, 115)
GRID_WIDTH = 100 * TILE_SIZE


class SceneView:
    def __init__(self, server: viser.ViserServer, display: Display) -> None:
        self._server = server
        self._display = display
        self._world = server.scene.add_frame(WORLD, show_axes=False)
        self._groups = []
        for group, shapes in enumerate(display.shape_groups):
            self._groups.append(server.scene.add_frame(f"{WORLD}/{group}", show_axes=False))
            for index, shape in enumerate(shapes):
                for part, surface in enumerate(_tessellate_shape(shape)):
                    self._add_surface(f"{WORLD}/{group}/{index}-{part}", surface, position=shape.pos, wxyz=shape.quat)
        self._grid = None
        if (patch := display.find_ground_patch(0, g.ZERO)).terrain.is_flat:
            self._add_surface("/ground", build_wide_ground(patch), cast_shadow=False, position=(0, 0, -0.002))
            self._grid = server.scene.add_grid(
                f"{WORLD}/grid",
                GRID_WIDTH,
                GRID_WIDTH,
                cell_size=TILE_SIZE,
                cell_color=GRID_COLOUR,
                section_color=GRID_COLOUR,
                section_size=2 * TILE_SIZE,
                fade_distance=display.settings.fog_range[1],
                shadow_opacity=0.0,
            )
        self._patch: GroundPatch | None = None
        server.scene.set_background_image(np.full((2, 2, 3), SKY_COLOUR, np.uint8), format="png")
        # A browser without a GPU takes many seconds to filter an environment map.
        server.scene.configure_environment_map(None)
        server.scene.add_light_hemisphere("/light", ground_color=(110, 110, 110), intensity=1.4, position=(0, 0, 1))
        red, green, blue = (round(255 * (channel / 255) ** 2.2) for channel in SKY_COLOUR)  # fog takes linear RGB
        server.scene.configure_fog(*display.settings.fog_range, color=(red, green, blue))

    def centre_on_robot(self) -> None:
        """Call after a reset. The first call sets the view of the keyword `camera`; later ones keep the user's."""
        (x, y, _), quat = self._display.compute_group_poses(0)[0]
        self._centre = np.array([x, y, self._display.get_floor_height(0)])
        if self._patch is None:
            self._set_cameras(quat)

    def _set_cameras(self, quat: g.Quat) -> None:
        distance, azimuth, elevation, look_at = self._display.settings.compute_world_view((g.ZERO, quat), 0.0)
        elevation = min(elevation, 89.0)  # an orbit camera has no heading at the pole
        position = g.sub(look_at, g.from_spherical((distance, -math.radians(elevation), math.radians(azimuth))))
        self._server.initial_camera.fov = math.radians(VIEW_MARGIN * self._display.settings.field_of_view)
        cameras: list[Any] = [client.camera for client in self._server.get_clients().values()]
        for camera in (self._server.initial_camera, *cameras):
            camera.position, camera.look_at = position, look_at

    def update_poses(self) -> None:
        group_poses: Sequence[poses.Pose] = self._display.compute_group_poses(0)
        self._centre += FOLLOW_GAIN * ((*group_poses[0][0][:2], self._display.get_floor_height(0)) - self._centre)
        self._world.position = -self._centre
        for frame, (pos, quat) in zip(self._groups, group_poses, strict=True):
            frame.position, frame.wxyz, frame.visible = pos, quat, pos[2] - self._centre[2] > HIDDEN_BELOW
        if (patch := self._display.find_ground_patch(0, g.vec(self._centre))) != self._patch:
            self._patch = patch
            if self._grid:
                self._grid.position = np.append(patch.origin, 0.0)
            else:
                ground = build_wide_ground(patch)
                self._add_surface(f"{WORLD}/ground", ground, cast_shadow=False, flat_shading=True)
                lines = {"wireframe": True, "opacity": 0.3, "position": (0, 0, 0.002)}  # they show the relief
                self._add_surface(f"{WORLD}/ground_lines", ground._replace(colour=GREY), cast_shadow=False, **lines)

    def _add_surface(self, name: str, surface: Surface, **properties: Any) -> None:
        red, green, blue = (round(255 * channel) for channel in surface.colour)
        self._server.scene.add_mesh_simple(
            name, surface.vertices, surface.faces, color=(red, green, blue), **properties
        )


def _tessellate_shape(shape: Shape) -> Sequence[Surface]:
    match shape.kind:
        case "mesh":
            return load_surfaces(shape)
        case "box":
            mesh = trimesh.creation.box(shape.size)
        case "sphere":
            mesh = trimesh.creation.icosphere(2, shape.radius)
        case "cylinder":
            mesh = trimesh.creation.cylinder(shape.radius, shape.length, sections=24)
        case "capsule":
            mesh = trimesh.creation.capsule(shape.length, shape.radius, count=(12, 12))
    return [Surface(*compute_vertex_normals(np.array(mesh.vertices), np.array(mesh.faces)), shape.colour)]
