"""Derives the settings that a RobotConfig leaves out, by scaling those of the Go1 with the WidowX."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import validation
from ..math import geometry as g
from ..math import poses
from .colliders import are_overlapping, compute_link_points, compute_points, transform_points
from .config import RobotConfig
from .joint_settings import cap_speed, match_patterns
from .legged import Arm, Quadruped, Scale
from .legs import FOOT_SIGNS, STANCE_ERROR, fit_sole
from .model import Link
from .tree import Tree, compute_default_pose

REFERENCE = Scale(height=0.322, mass=14.15, arm_length=0.6635, arm_mass=1.6, arm_speed=math.pi)
SIMILAR_RATIO = 1.25  # a measure within this factor of the reference's counts as equal to it
LEG_KP = 50.0
LEG_KD = 1.0
LEG_SPEED = 30.0  # rad/s
ROLL_ACTION_SCALE = 0.6  # rad
PITCH_ACTION_SCALE = 1.0  # rad
GAIT_FREQUENCY = 3.125  # Hz
SWING_HEIGHT = 0.06  # m
GOAL_FRAME_DEPTH = 0.05065  # m below the shoulder
# The body box's margins around the hips, and its top below the goal frame.
BOX_FRONT = 0.14
BOX_BACK = -0.02
BOX_SIDE = 0.1
BOX_TOP = 0.02
MAX_STANCE_UNEVENNESS = 0.25  # of the standing height

Legs = tuple[tuple[Link, ...], ...]


def complete_quadruped(
    config: RobotConfig, trunk: Link, legs: Legs, arm: Arm, held_joints: tuple[str, ...]
) -> Quadruped:
    """Return the Quadruped with these parts, and each setting of `config` or its default."""
    tree = {link.name: link for link in (trunk, *arm.links, *itertools.chain(*legs))}
    foot_poses = [compute_default_pose(tree, leg[-1].name) for leg in legs]
    foot_points, radii = zip(
        *(fit_sole(leg[-1], pose) for leg, pose in zip(legs, foot_poses, strict=True)), strict=True
    )
    stance = np.array([poses.apply(pose, point) for pose, point in zip(foot_poses, foot_points, strict=True)])
    hips = np.array([leg[0].pos for leg in legs])
    height = float(np.mean(radii) - stance[:, 2].mean())
    clearance = height + hips[:, 2].mean()
    is_square = (np.sign(stance - stance.mean(0))[:, :2] == FOOT_SIGNS).all()
    if not is_square or height <= 0 or np.ptp(stance[:, 2]) > MAX_STANCE_UNEVENNESS * clearance:
        raise ValueError(f"{STANCE_ERROR}. The feet are at {stance.round(3).tolist()} in the trunk's frame")

    scale = _compute_scale(tree, arm, clearance)
    shoulder_height = arm.shoulder[2] - GOAL_FRAME_DEPTH * scale.arm_length if arm.links else 0.0
    validation.check_number("fallen_height", config.fallen_height or 0.0, 0.0, height)
    return Quadruped(
        trunk=trunk,
        legs=tuple(tuple(_derive_leg_motor(link, scale) for link in leg) for leg in legs),
        arm=arm,
        foot_points=foot_points,
        foot_radius=float(np.mean(radii)),
        standing_height=height,
        scale=scale,
        leg_action_scale=_derive_action_scales(config, tree, legs),
        gait_frequency=config.gait_frequency or GAIT_FREQUENCY / math.sqrt(scale.height),
        swing_height=config.swing_height or SWING_HEIGHT * scale.height,
        goal_height=config.goal_height or height + shoulder_height,
        body_box=config.body_box or _derive_body_box(trunk, hips, arm, scale),
        fallen_height=config.fallen_height or height - clearance / 2,
        commands=config.commands,
        dynamics=config.dynamics,
        symmetry=config.symmetry,
        held_joints=held_joints,
        overlapping_links=_find_overlapping_links(tree, trunk, arm, legs),
    )


def is_roll_joint(tree: Tree, link: Link) -> bool:
    """Return whether the link's joint rotates about the trunk's x axis in the default pose."""
    assert link.joint is not None
    return abs(g.rotate(compute_default_pose(tree, link.name)[1], link.joint.axis)[0]) > math.sqrt(0.5)


def _compute_scale(tree: Tree, arm: Arm, height: float) -> Scale:
    def compare(value: float, reference: float) -> float:
        return 1.0 if 1 / SIMILAR_RATIO <= value / reference <= SIMILAR_RATIO else float(value / reference)

    mass = float(sum(link.inertia.mass for link in tree.values()) + arm.base.mass)
    scale = Scale(height=compare(height, REFERENCE.height), mass=compare(mass, REFERENCE.mass))
    if not arm.links:
        return scale
    return replace(
        scale,
        arm_length=round(arm.length / REFERENCE.arm_length, 2),
        arm_mass=compare(float(sum(link.inertia.mass for link in arm.links)), REFERENCE.arm_mass),
        arm_speed=compare(min(link.joint.speed for link in arm.links[:3] if link.joint), REFERENCE.arm_speed),
    )


def _derive_leg_motor(link: Link, scale: Scale) -> Link:
    """The gains keep the reference's deflection under its own weight, and its damping ratio."""
    if link.joint is None:
        return link
    kp = LEG_KP * scale.mass * scale.height
    kd = LEG_KD * scale.mass * scale.height**1.5
    joint = cap_speed(link.joint, LEG_SPEED / math.sqrt(scale.height))
    return replace(link, joint=replace(joint, kp=joint.kp or kp, kd=joint.kd or kd))


def _derive_action_scales(config: RobotConfig, tree: Tree, legs: Legs) -> tuple[float, ...]:
    scales = {
        link.joint.name: ROLL_ACTION_SCALE if is_roll_joint(tree, link) else PITCH_ACTION_SCALE
        for link in itertools.chain(*legs)
        if link.joint
    }
    return tuple((scales | match_patterns("action_scale", config.action_scale, scales, scales, 1e-3)).values())


def _derive_body_box(trunk: Link, hips: np.ndarray, arm: Arm, scale: Scale) -> tuple[g.Vec, g.Vec]:
    margins = scale.height * np.array([(BOX_BACK, BOX_SIDE), (BOX_FRONT, BOX_SIDE)])
    points = np.concatenate([hips.min(0)[None, :2] - margins[0], hips.max(0)[None, :2] + margins[1]])
    points[1] = np.maximum(points[1], compute_link_points(trunk)[:, :2].max(0))
    points[0, 1] = min(points[0, 1], compute_link_points(trunk)[:, 1].min())
    (back, right), (front, left) = (points - arm.mount[:2]).tolist()
    return (back, right, -math.inf), (front, left, -BOX_TOP * scale.arm_length)


def _find_overlapping_links(tree: Tree, trunk: Link, arm: Arm, legs: Legs) -> tuple[tuple[str, str], ...]:
    hulls = {
        name: [transform_points(compute_default_pose(tree, name), compute_points(shape)) for shape in link.colliders]
        for name, link in tree.items()
    }
    limbs: Sequence[Sequence[Link]] = [(trunk,), arm.links, *legs]
    return tuple(
        (first.name, second.name)
        for pair in itertools.combinations(limbs, 2)
        for first, second in itertools.product(*pair)
        if any(itertools.starmap(are_overlapping, itertools.product(hulls[first.name], hulls[second.name])))
    )
