"""Renders the training images in shards, which a resumed run reuses."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from maniploco_envs.perception.belief_maps import FINDER_DOWNSCALE
from maniploco_envs.perception.cuboids import CUBOIDS
from maniploco_envs.robots.camera import Window, crop_intrinsics, project

from ..runs.files import write_atomically
from .scenes import SceneGenerator, SceneView
from .shapes import compute_keypoint_labels

SHARD_SIZE = 500  # crops
CROPS_PER_FRAME = 20
PATCH_SIZE = 112  # pixels per side of the patch stored around an object
PATCH_SIZE_IN_RADII = 3.4
FRAME_SIZE = (256, 192)
WRIST_FRACTION = 0.22
DECOY_FRACTION = 0.1
BACKGROUND_CLASS = len(CUBOIDS)  # the class of a crop that shows none of the objects
RADII = np.array([cuboid.radius for cuboid in CUBOIDS.values()])
MIN_VISIBLE_FRACTION = 0.12

Samples = dict[str, np.ndarray]


def _is_in_view(scene_view: SceneView, object_index: int) -> bool:
    pos, camera = np.array(scene_view.objects[object_index][0]), scene_view.camera
    if pos[2] < 1.5 * RADII[object_index]:
        return False
    x, y = project(camera.intrinsics, pos)
    return 0 <= x < camera.width and 0 <= y < camera.height


def sample_scene_view(
    generator: SceneGenerator, rng: np.random.Generator, object_index: int, wrist: bool, decoy: bool = False
) -> SceneView:
    """Sample a scene in which the object's centre projects into the frame. It may be occluded."""
    while not _is_in_view(scene_view := generator.sample_scene(rng, object_index, wrist, decoy), object_index):
        pass
    return scene_view


def _render_crop_sample(generator: SceneGenerator, rng: np.random.Generator) -> Samples:
    object_index, decoy = int(rng.integers(BACKGROUND_CLASS)), rng.random() < DECOY_FRACTION
    scene_view = sample_scene_view(generator, rng, object_index, rng.random() < WRIST_FRACTION, decoy)
    camera, (pos, quat) = scene_view.camera, scene_view.objects[object_index]
    if decoy and rng.random() < 0.5:  # any part of the frame, at any scale
        pixel = [rng.uniform(0, camera.width), rng.uniform(0, camera.height), 1.0]
        pos = tuple(np.linalg.solve(camera.intrinsics, pixel) * rng.uniform(0.4, 2.5))
    # A large object is rendered with fewer pixels, since the crop would downscale it anyway.
    side = PATCH_SIZE_IN_RADII * RADII[object_index] * camera.intrinsics[0, 0] * np.linalg.norm(pos) / pos[2] ** 2
    factor = min(PATCH_SIZE / side, rng.uniform(0.7, 1.3), 1.0)
    camera = replace(camera, width=round(camera.width * factor), height=round(camera.height * factor))
    left, top = np.rint(project(camera.intrinsics, np.array(pos)) - PATCH_SIZE / 2).astype(int).tolist()
    window = Window(left, top, PATCH_SIZE, PATCH_SIZE)
    image, visible_fractions = generator.render_image(rng, scene_view._replace(camera=camera), window)
    return {
        "patch": image,
        "intrinsics": crop_intrinsics(camera.intrinsics, window),
        "keypoints": compute_keypoint_labels(object_index, (pos, quat)),
        "radius": RADII[object_index],
        "number": np.array(
            object_index if visible_fractions[object_index] > MIN_VISIBLE_FRACTION else BACKGROUND_CLASS
        ),
    }


def _render_frame_sample(generator: SceneGenerator, rng: np.random.Generator) -> Samples:
    """Render a frame at the finder's scale, with each object's pixel, radius in pixels and visible fraction."""
    wrist = rng.random() < WRIST_FRACTION
    scene_view = sample_scene_view(generator, rng, int(rng.integers(BACKGROUND_CLASS)), wrist)
    factor = (rng.uniform(1.0, 2.0) if wrist else 1.0) / FINDER_DOWNSCALE
    width, height = (round(side * factor) for side in (scene_view.camera.width, scene_view.camera.height))
    camera = replace(scene_view.camera, width=width, height=height, smoothing=2)
    frame = np.zeros((FRAME_SIZE[1], FRAME_SIZE[0], 3), np.uint8)
    frame[:height, :width], visible_fractions = generator.render_image(
        rng, scene_view._replace(camera=camera), camera.whole
    )
    centres = np.array([pos for pos, _ in scene_view.objects])
    centres[:, 2] = centres[:, 2].clip(camera.near)
    radii = RADII * camera.intrinsics[0, 0] / centres[:, 2]
    return {"frame": frame, "spots": np.column_stack([project(camera.intrinsics, centres), radii, visible_fractions])}


def _stack_samples(samples: list[Samples]) -> Samples:
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}


def render_shard(generator: SceneGenerator, path: Path, seed: int, shard_index: int, sample_count: int) -> None:
    """Write `sample_count` crops, and proportionally fewer whole frames, to the .npz file `path`."""
    rng = np.random.default_rng([seed, shard_index])
    crops = _stack_samples([_render_crop_sample(generator, rng) for _ in range(sample_count)])
    frames = _stack_samples([_render_frame_sample(generator, rng) for _ in range(-(-sample_count // CROPS_PER_FRAME))])
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **crops, **frames)
    write_atomically(path, file.getvalue())


def read_shards(paths: list[Path], keys: list[str]) -> Samples:
    """Return the arrays `keys`, concatenated over the shards at `paths`."""
    return {key: np.concatenate([np.load(path)[key] for path in paths]) for key in keys}
