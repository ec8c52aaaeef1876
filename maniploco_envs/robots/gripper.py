"""Recognizes a hand's fingers, and brings their joints to the form that the jobs drive."""

import math
from dataclasses import replace

import numpy as np

from ..math import geometry as g
from .colliders import compute_link_points, convert_to_convex
from .legged import Gripper
from .model import Link, X
from .tree import Tree

GRASP_DEPTH = 0.03  # m from the fingertips to the centre of a grasp
MIN_GRASP_OFFSET = 0.02  # m; a hand point that is nearer to that centre is taken to be it
MAX_CLOSED_POSITION = 0.005  # m; a prismatic finger's position is half the gap, so its limit may be above 0
MAX_JAW_GAP = 0.1  # m
GRIP_FORCE = 15.0  # N
SATURATION_ERROR = 0.0075  # m of gap, at which a finger's motor gives its full force
CLOSING_SPEED = 0.07  # m/s that the motor sustains against the joint's damping
DAMPING_SECONDS = 0.004
PAD_FRICTION = {"friction": 1.2, "spin_friction": 0.005}
SLICE_COUNT = 5


def find_finger_names(tree: Tree, hand: str) -> list[str]:
    """Return the links of a gripper of one or two single-joint fingers, in a tree with no fixed link; else none."""
    names = [name for name, link in tree.items() if link.parent == hand]
    fingers = [tree[name] for name in names]
    is_supported = (
        len(names) <= 2
        and not any(link.parent in names for link in tree.values())
        and all(
            link.joint and link.colliders and 0 < link.joint.upper - link.joint.lower < math.inf for link in fingers
        )
        and len({link.joint.is_prismatic for link in fingers if link.joint}) == 1
        and (len(names) == 2 or bool(tree[hand].colliders))
    )
    return names if is_supported else []


def compute_closing_direction(finger: Link) -> np.ndarray:
    """Return the line, in the hand's frame, along which the finger moves; its sign is arbitrary."""
    assert finger.joint is not None
    axis = np.array(g.rotate(finger.quat, finger.joint.axis))
    if finger.joint.is_prismatic:
        return axis
    nearest_to_zero = g.clamp(0.0, finger.joint.lower, finger.joint.upper)
    return np.cross(axis, _get_points(finger, nearest_to_zero).mean(0) - finger.pos)


def build_gripper(palm: Link, fingers: list[Link], hand_point: g.Vec) -> Gripper:
    """Return the gripper. The links are in the hand's frame, and their meshes are not yet convex."""
    limits = [_find_closed_and_open_positions(finger, palm, fingers) for finger in fingers]
    closed_points = [_get_points(finger, closed) for finger, (closed, _) in zip(fingers, limits, strict=True)]
    grasp_x = float(closed_points[0][:, 0].max()) - GRASP_DEPTH
    is_prismatic = fingers[0].joint is not None and fingers[0].joint.is_prismatic
    lever = 1.0 if is_prismatic else max(grasp_x - fingers[0].pos[0], GRASP_DEPTH)
    sides = [
        np.sign(_get_points(finger, opened)[:, 1].mean() - points[:, 1].mean())
        for finger, (_, opened), points in zip(fingers, limits, closed_points, strict=True)
    ]
    opening_side, grasp_y = 0, hand_point[1]
    if len(fingers) == 1:
        opening_side, tip = int(sides[0]), closed_points[0][closed_points[0][:, 0] > grasp_x]
        grasp_y = opening_side * float((opening_side * tip[:, 1]).min())
        palm = replace(palm, **PAD_FRICTION)  # type: ignore[arg-type]
    travel = min(abs(opened - closed) for closed, opened in limits)
    travel = travel if is_prismatic else min(travel, MAX_JAW_GAP / lever / len(fingers))
    fingers = [_normalize_finger(finger, *each, travel, lever) for finger, each in zip(fingers, limits, strict=True)]
    if len(fingers) == 2:
        left, right = fingers if sides[0] > sides[1] else fingers[::-1]
        assert left.joint is not None
        fingers = [left, right.with_joint(mimic_joint=left.joint.name)]
    x_offset = grasp_x - hand_point[0]
    return Gripper(
        convert_to_convex(palm, X, SLICE_COUNT if opening_side else 1),
        tuple(convert_to_convex(finger, g.quat_rotate_inverse(finger.quat, X), SLICE_COUNT - 2) for finger in fingers),
        lever,
        (x_offset * (abs(x_offset) > MIN_GRASP_OFFSET), grasp_y - hand_point[1], 0.0),
        opening_side,
    )


def _get_points(finger: Link, joint_pos: float) -> np.ndarray:
    return compute_link_points(finger, finger.compute_pose(joint_pos))


def _find_closed_and_open_positions(finger: Link, palm: Link, fingers: list[Link]) -> tuple[float, float]:
    """The closed limit is that at which the finger is nearer to the hand's middle plane, or to the fixed jaw's tip."""
    assert finger.joint is not None
    limits = finger.joint.lower, finger.joint.upper
    centres = np.array([_get_points(finger, limit).mean(0) for limit in limits])
    if len(fingers) == 1:
        points = compute_link_points(palm)
        distances = np.linalg.norm(centres - points[points[:, 0].argmax()], axis=1)
    else:
        distances = np.abs(centres[:, 1] - np.mean([each.pos[1] for each in fingers]))
    return limits if distances[0] < distances[1] else limits[::-1]


def _normalize_finger(finger: Link, closed: float, opened: float, travel: float, lever: float) -> Link:
    """Return the finger with a joint that opens from about 0 upward, and a motor if it has none."""
    joint = finger.joint
    assert joint is not None
    is_normal = joint.is_prismatic and 0 <= closed <= min(opened, MAX_CLOSED_POSITION)
    lower = closed if is_normal else 0.0
    finger = finger.with_pose(finger.compute_pose(closed - lower)).with_joint(
        axis=g.scale(joint.axis, math.copysign(1.0, opened - closed)),
        lower=lower,
        upper=lower + travel,
        default=lower + travel,
        mimic_joint=None,
        mimic_coefficients=(0.0, 1.0),
    )
    if joint.kp:
        return finger
    effort = GRIP_FORCE * lever + 1.5 * joint.friction + joint.damping * CLOSING_SPEED / lever
    kp = effort * lever / SATURATION_ERROR
    kd = joint.kd or kp * DAMPING_SECONDS
    armature = joint.armature or 2 * kd * DAMPING_SECONDS
    return replace(finger, **PAD_FRICTION).with_joint(  # type: ignore[arg-type]
        effort=min(joint.effort or effort, effort), kp=kp, kd=kd, armature=armature
    )
