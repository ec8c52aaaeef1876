"""Renders frames without OpenGL: PyBullet's rasterizer, with shadows and a fading floor computed from its depth."""

import math
from dataclasses import replace

import numpy as np

from ..math import geometry as g
from ..math import poses
from ..robots.camera import Camera
from .antialiasing import choose_supersampling, downsample_image
from .renderer import FAR_PLANE, FLOOR_RADIUS, Renderer
from .style import GROUND_TINT, SKY_COLOUR
from .viewpoint import Viewpoint, create_orbit_camera

SHADOW_MAP_SIZE = 640
SHADOW_BRIGHTNESS = 0.68
SHADOW_BIAS_TEXELS = 4
LIGHT_DISTANCE = 20.0  # m, at which the rays are nearly parallel
FADE_START = 0.35 * FLOOR_RADIUS


def render_frame(renderer: Renderer, viewpoint: Viewpoint, shadow_radius: float) -> np.ndarray:
    """Return an RGB frame of `renderer`, whose floor is centred on `viewpoint.focus`."""
    camera = viewpoint.camera
    factor = choose_supersampling(camera.width, camera.height)
    camera = replace(camera, width=factor * camera.width, height=factor * camera.height)
    image, depth, is_background = renderer.capture_depth(
        camera, viewpoint.link_pose, lightDirection=viewpoint.light_direction
    )
    camera_matrix = poses.to_matrix(poses.compose(viewpoint.link_pose, camera.pose))

    _, elevation, azimuth = g.to_spherical(viewpoint.light_direction)
    light = create_orbit_camera(
        LIGHT_DISTANCE, azimuth + math.pi, elevation, 2 * math.atan(shadow_radius / LIGHT_DISTANCE)
    )
    light = replace(light, width=SHADOW_MAP_SIZE, height=SHADOW_MAP_SIZE)
    light_parent = (viewpoint.focus, g.IDENTITY)
    with renderer.hide_floor():
        _, shadow_map, is_unoccluded = renderer.capture_depth(light, light_parent)
    shadow_map = np.pad(np.where(is_unoccluded, np.inf, shadow_map), 1, constant_values=np.inf)
    world_to_light = poses.to_matrix(poses.invert(poses.compose(light_parent, light.pose)))
    u, v, z = _transform_pixels(light.intrinsics @ (world_to_light @ camera_matrix)[:3], camera, depth)
    # 1.5 is the padding's offset and the rounding to the nearest texel.
    columns, rows = ((each / np.maximum(z, 1e-3) + 1.5).clip(0, SHADOW_MAP_SIZE + 1).astype(int) for each in (u, v))
    is_shadowed = shadow_map[rows, columns] < z - SHADOW_BIAS_TEXELS * 2 * shadow_radius / SHADOW_MAP_SIZE

    camera_matrix[:3, 3] -= viewpoint.focus
    x, y = _transform_pixels(camera_matrix[:2], camera, depth)
    fade = ((np.sqrt(x * x + y * y) - FADE_START) / (FLOOR_RADIUS - FADE_START)).clip(0, 1) * is_background
    fade[depth > 0.99 * FAR_PLANE] = 1  # the sky
    fade *= fade * (3 - 2 * fade)
    brightness = (1 - fade) * np.where(is_shadowed, np.float32(SHADOW_BRIGHTNESS), np.float32(1))
    for channel, (sky, tint) in enumerate(zip(SKY_COLOUR, GROUND_TINT, strict=True)):
        gain = np.where(is_background, tint * brightness, brightness)
        image[..., channel] = image[..., channel] * gain + (sky * fade + 0.5)
    return downsample_image(image, factor)


def _transform_pixels(matrix: np.ndarray, camera: Camera, depth: np.ndarray) -> list[np.ndarray]:
    """Return the product of each row of `matrix` (n, 4) with every pixel's homogeneous point in the camera's frame."""
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics
    ray_x = ((np.arange(camera.width) - cx) / fx).astype(np.float32)
    ray_y = ((np.arange(camera.height)[:, None] - cy) / fy).astype(np.float32)
    return [(a * ray_x + (b * ray_y + c)) * depth + d for a, b, c, d in matrix.tolist()]
