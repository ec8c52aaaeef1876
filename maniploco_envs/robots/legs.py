"""Finds a quadruped's legs, the trunk's forward and upward axes, and where the feet meet the ground."""

from dataclasses import replace

import numpy as np

from .. import validation
from ..math import geometry as g
from ..math import poses
from .colliders import compute_points, transform_points
from .kinematics import MAX_JOINTS
from .legged import FOOT_COUNT
from .model import Link, sphere
from .tree import Tree, compute_default_pose, list_ancestors, merge_links, select_subtree

MIN_JOINT_COUNT = 2
FOOT_SIGNS = np.array([(1, -1), (1, 1), (-1, -1), (-1, 1)])
SOLE_DEPTH = 0.15  # of the foot's radius: the points this near to the lowest one locate the sole
BALL_TOLERANCE = 0.003  # m
MIN_BALL_VERTICES = 20
STANCE_ERROR = (
    "in the default pose, the feet must lie under the trunk, in the order front right, front left, rear right, rear "
    "left; check `feet` and `default_joint_pos`"
)


def find_leg_links(tree: Tree, feet: list[str]) -> list[list[str]]:
    """Return each leg's jointed links, and then its foot if that is a further link. Legs share no joint."""
    if len(set(feet)) != FOOT_COUNT or len(feet) != FOOT_COUNT:
        raise ValueError(f"feet must name {FOOT_COUNT} different links, not {feet}")
    paths = [list_ancestors(tree, validation.check_choice("foot link", foot, tree)) for foot in feet]
    legs = []
    for path in paths:
        own_names = [name for name in path if sum(name in other for other in paths) == 1]
        names = [name for name in own_names if tree[name].joint]
        if not MIN_JOINT_COUNT <= len(names) <= MAX_JOINTS:
            raise ValueError(
                f"a leg needs {MIN_JOINT_COUNT} to {MAX_JOINTS} joints, and that of {path[-1]!r} has {len(names)}"
            )
        # A foot that is only a frame stands on the nearest link above it that has a collider.
        candidates = reversed(path[path.index(names[-1]) :])
        foot = next((name for name in candidates if _has_colliders(tree, name)), None)
        if foot is None:
            raise ValueError(f"neither the foot {path[-1]!r} nor the link {names[-1]!r} has a collision shape")
        legs.append(list(dict.fromkeys([*names, foot])))
    joint_counts = [sum(bool(tree[name].joint) for name in leg) for leg in legs]
    if len(set(joint_counts)) > 1:
        raise ValueError(f"the legs of {feet} must have equally many movable joints, and have {joint_counts}")
    return legs


def _has_colliders(tree: Tree, name: str) -> bool:
    return any(link.colliders for link in select_subtree(tree, name).values())


def find_base_frame(tree: Tree, legs: list[list[str]]) -> tuple[g.Quat, list[list[str]]]:
    """Return the x-forward, z-up frame in the root link's frame, and the legs in the standard order.

    If the file's own frame is such a frame, `legs` may be in any order. Otherwise their order defines the frame.
    """
    tree = merge_links(tree, [name for leg in legs for name in leg])
    hips = np.array([compute_default_pose(tree, leg[0])[0] for leg in legs])
    feet = np.array([_get_farthest_point(tree, leg[-1], hip) for leg, hip in zip(legs, hips, strict=True)])
    down = _snap_to_axis((feet - hips).mean(0))
    length, width = np.ptp(hips[:, :2], axis=0)
    if down[2] == -1 and length >= width:
        signs = np.sign(hips - hips.mean(0))[:, :2].tolist()
        if sorted(signs) == sorted(FOOT_SIGNS.tolist()):
            return g.IDENTITY, [legs[signs.index(each)] for each in FOOT_SIGNS.tolist()]
    forward, left = map(_snap_to_axis, FOOT_SIGNS.T @ hips)
    if (np.cross(forward, left) != -down).any():
        raise ValueError(f"{STANCE_ERROR}. The feet are at {feet.round(3).tolist()} in the root link's frame")
    return poses.quat_from_axes(forward, left), legs


def _get_farthest_point(tree: Tree, name: str, origin: np.ndarray) -> np.ndarray:
    points = np.concatenate([compute_points(shape) for shape in tree[name].colliders])
    points = transform_points(compute_default_pose(tree, name), points)
    return points[np.linalg.norm(points - origin, axis=1).argmax()]


def _snap_to_axis(vector: np.ndarray) -> np.ndarray:
    return np.sign(vector) * np.eye(3)[np.abs(vector).argmax()] + 0.0


def round_foot(foot: Link, pose: poses.Pose) -> Link:
    """Replace a mesh that is a ball by its sphere, which rolls smoothly and has one contact point."""
    if [shape.kind for shape in foot.colliders] != ["mesh"]:
        return foot
    points = compute_points(foot.colliders[0])
    heights = transform_points(pose, points)[:, 2]
    sole = points[heights < heights.min() + np.ptp(heights) / 2]
    solution = np.linalg.lstsq(np.c_[2 * sole, np.ones(len(sole))], (sole**2).sum(1))[0]
    distances, radius = np.linalg.norm(points - solution[:3], axis=1), np.linalg.norm(sole - solution[:3], axis=1)
    is_ball = (
        len(sole) > MIN_BALL_VERTICES and max(distances.max() - radius.mean(), np.ptp(radius) / 2) < BALL_TOLERANCE
    )
    return replace(foot, colliders=(sphere(float(radius.mean()), g.vec(solution)),)) if is_ball else foot


def fit_sole(foot: Link, pose: poses.Pose) -> tuple[g.Vec, float]:
    """Return the centre, in the foot's frame, and the radius of a sphere that fits the foot's lowest collider."""
    shape = min(foot.colliders, key=lambda each: transform_points(pose, compute_points(each))[:, 2].min())
    if shape.kind in ("sphere", "capsule"):
        half_length = shape.length / 2 * (shape.kind == "capsule")
        ends = [poses.apply((shape.pos, shape.quat), (0.0, 0.0, sign * half_length)) for sign in (-1, 1)]
        return min(ends, key=lambda end: poses.apply(pose, end)[2]), shape.radius
    radius = float(np.ptp(compute_points(shape), axis=0).min() / 2)
    points = transform_points(pose, compute_points(shape))
    lowest = points[:, 2].min()
    x, y, _ = points[points[:, 2] <= lowest + SOLE_DEPTH * radius].mean(0)
    return poses.apply(poses.invert(pose), g.vec(np.array([x, y, lowest + radius]))), radius
