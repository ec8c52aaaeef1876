"""Scores a pose estimator on newly rendered, randomised frames."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from maniploco_envs.math import poses
from maniploco_envs.perception.estimator import Estimator
from maniploco_envs.robots.objects import OBJECTS

from .dataset import sample_scene_view
from .scenes import SceneGenerator
from .shapes import compute_surface_points

SURFACE_GRID = 24  # points along an edge


class Trial(NamedTuple):
    name: str
    distance: float
    visible: float
    """The visible fraction of the object."""
    error: float
    """Metres from the true centre. Like `add_s`, it is infinite where nothing was detected."""
    add_s: float
    seconds: float


def compute_add_s(object_index: int, estimated: poses.Pose, true_pose: poses.Pose) -> float:
    """Return ADD-S in metres: the mean distance from each true surface point to the nearest estimated one."""
    estimated_points, true_points = (
        compute_surface_points(object_index, SURFACE_GRID) @ poses.rotation_matrix(q).T + pos
        for pos, q in (estimated, true_pose)
    )
    return float(KDTree(estimated_points).query(true_points)[0].mean())


def trials(estimator: Estimator, frames: int, seed: int, wrist: bool = False, absent: bool = False) -> Iterator[Trial]:
    """Yield one result per full-resolution frame, cycling through the objects. `absent` replaces each by clutter."""
    generator = SceneGenerator()
    for frame in range(frames):
        rng, object_index = np.random.default_rng([seed, frame]), frame % len(OBJECTS)
        scene_view, name = sample_scene_view(generator, rng, object_index, wrist, absent), OBJECTS[object_index].name
        image, visible = generator.render_image(rng, scene_view, scene_view.camera.whole)
        true_pose, start_time = scene_view.objects[object_index], time.process_time()
        estimated = estimator.estimate(image, scene_view.camera.intrinsics, name)
        seconds = time.process_time() - start_time
        errors = (
            (math.dist(estimated.pos, true_pose[0]), compute_add_s(object_index, estimated[:2], true_pose))
            if estimated
            else (math.inf, math.inf)
        )
        yield Trial(name, math.hypot(*true_pose[0]), float(visible[object_index]), *errors, seconds)


def summarise_trials(results: Sequence[Trial]) -> dict[str, float]:
    """Aggregate the results. A miss counts as an infinite error, so that it cannot improve the medians."""
    errors = np.array([trial.error for trial in results])
    return {
        "frames": len(results),
        "detection_rate": float(np.isfinite(errors).mean()),
        "median_error": float(np.median(errors)),
        "median_add_s": float(np.median([trial.add_s for trial in results])),
        "within_2_cm": float((errors <= 0.02).mean()),
        "seconds": float(np.mean([trial.seconds for trial in results])),
    }
