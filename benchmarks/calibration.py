"""Calibrates the Husky's cameras from rendered AprilTags, and compares the results with their true poses."""

import math
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.results import save_results
from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses
from maniploco_envs.perception.hand_eye import calibrate
from maniploco_envs.perception.tags import build_tag_shapes, find_tags
from maniploco_envs.rendering.ground import find_flat_patch
from maniploco_envs.rendering.renderer import Renderer
from maniploco_envs.robots.camera import Camera
from maniploco_envs.robots.husky import HUSKY_UR5
from maniploco_envs.robots.husky_cameras import WRIST, get_head_camera
from maniploco_envs.robots.kinematics import compute_link_poses, make_chain, step_inverse_kinematics

ROBOT = HUSKY_UR5.robot
TAG_SIZE = 0.12  # m
MAX_HAND_ROTATION = 0.5  # rad about each axis
# The nominal camera; the tag's link, and its pose in that link; the centre of the hand's positions.
SETUPS = {
    "base": (get_head_camera(-0.25, -0.4), "hand", (0.1, 0.0, 0.05), (0.0, 2.0, 0.0), (0.85, -0.15, 0.35)),
    "wrist": (WRIST, "chassis", (0.88, -0.15, 0.02), (0.0, -0.5, 0.0), (0.8, -0.15, 0.27)),
}


def record_pairs(mount: str, pairs: int, seed: int) -> tuple[list[poses.Pose], list[poses.Pose], Camera]:
    """Return the hand's poses from kinematics, the tag's poses from OpenCV, and the true camera.

    The camera is up to 1 cm and 3° from its nominal pose.
    """
    rng, (camera, tag_link, *tag_pose, hand_centre) = np.random.default_rng(seed), SETUPS[mount]
    mounting_error = g.vec(rng.uniform(-0.01, 0.01, 3)), g.from_rotvec(g.vec(rng.uniform(-0.05, 0.05, 3)))
    pos, quat = poses.compose(camera.pose, mounting_error)
    camera = replace(camera, pos=pos, quat=quat)
    tag = build_tag_shapes(0, TAG_SIZE, *tag_pose)
    renderer = Renderer([link.visuals + tag * (link.name == tag_link) for link in ROBOT.links], window=False)
    arm, base, hands, tags = make_chain(ROBOT, "hand"), (0.0, 0.0, HUSKY_UR5.base_height), [], []
    while len(tags) < pairs:
        angles, target = ROBOT.get_joint_values("default"), g.vec(hand_centre + rng.uniform(-0.08, 0.08, 3))
        target_quat = g.multiply(
            g.from_rotvec(g.vec(rng.uniform(-MAX_HAND_ROTATION, MAX_HAND_ROTATION, 3))), HUSKY_UR5.hand_down
        )
        for _ in range(20):
            step_inverse_kinematics(arm, angles, target, target_quat, 0.5, 0.03, 0.1)
        links = compute_link_poses(ROBOT, base, g.IDENTITY, angles)
        renderer.set_poses(links, find_flat_patch(base))
        image, _ = renderer.capture(camera, links[ROBOT.link_index[camera.link]], camera.whole)
        if detected_pose := find_tags(image, camera.intrinsics, TAG_SIZE).get(0):
            hands.append(poses.compose(poses.invert(links[0]), links[ROBOT.link_index["hand"]]))
            tags.append(detected_pose)
    renderer.close()
    return hands, tags, camera


def trial(mount: str, pairs: int, seed: int) -> dict[str, float]:
    """Calibrate once, and return the errors and residuals in millimetres and degrees."""
    hands, tags, camera = record_pairs(mount, pairs, seed)
    result = calibrate(hands, tags, mount)
    return {
        "position_error": 1000 * math.dist(result.camera[0], camera.pos),
        "angle_error": math.degrees(g.norm(g.compute_rotation_error(result.camera[1], camera.quat))),
        "position_residual": 1000 * result.position_residual,
        "angle_residual": math.degrees(result.angle_residual),
        "position_uncertainty": 1000 * result.position_uncertainty,
    }


def main(trials: int = 10, pairs: int = 20, seed: int = 1_000_000, out: Path | None = None) -> None:
    """Print the errors of each camera mount.

    Args:
        pairs: The pose pairs in each trial.
        out: A JSON file for the results.
    """
    results = {mount: [trial(mount, pairs, seed + each) for each in range(trials)] for mount in SETUPS}
    for mount, rows in results.items():
        print(f"{mount} camera, in millimetres and degrees:")
        for name in rows[0]:
            values = [row[name] for row in rows]
            print(f"  {name:22} median {np.median(values):.2f}, worst {max(values):.2f}")
    save_results(out, **results)


if __name__ == "__main__":
    sys.exit(run_script(main))
