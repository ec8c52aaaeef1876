"""Builds the Quadruped of a RobotConfig: reads the models, joins them, and merges the links that do not move."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from .. import validation
from ..math import geometry as g
from ..math import poses
from . import joint_settings
from . import tree as trees
from .arm import build_arm, find_arm_links
from .colliders import check_collision_meshes, compute_link_points, convert_to_convex
from .config import ArmConfig, Model, RobotConfig
from .defaults import complete_quadruped
from .inertia_repair import repair_inertia
from .legged import NO_ARM, Quadruped
from .legs import find_base_frame, find_leg_links, round_foot
from .model import MASSLESS, Inertia, Link, Robot, box
from .model_file import read_links
from .tree import Tree

MIN_TRUNK_FRACTION = 0.25  # of the hips' spacing; a smaller collider is a sensor's, and not the trunk's
ARM_PREFIX = "arm_"


@lru_cache(maxsize=32)
def build_quadruped(config: RobotConfig) -> Quadruped:
    """Return the robot that `config` describes. Raise ValueError, naming the element, if it cannot be simulated."""
    feet = list(config.feet)
    tree = _read_tree(config.model, feet[0] if feet else "", "foot link")
    root, arm_config = next(iter(tree)), config.arm
    with _name_file_in_errors(config.model):
        leg_links = find_leg_links(tree, feet)
    attached: Tree = {}
    if arm_config and arm_config.model is not None:
        attached = _read_tree(arm_config.model, arm_config.end_effector, "end_effector link")
    with _name_file_in_errors(config.model):
        arm_links: list[str] = []
        if arm_config:
            attached, arm_config = _rename_duplicates(tree, attached, arm_config)
            arm_links = find_arm_links(attached or tree, arm_config)
        tree = _configure_joints(tree | attached, config, leg_links, arm_links, attached)

        base_quat, leg_links = find_base_frame(trees.select_subtree(tree, root), leg_links)
        tree = trees.rotate_link_frame(tree, root, base_quat)
        arm = NO_ARM
        if arm_config:
            mount, base = None, MASSLESS
            if attached:
                tree, mount, base = _attach_arm(tree, list(attached), arm_links[0], arm_config)
            if shared := {*trees.list_ancestors(tree, arm_links[-1])} & {name for leg in leg_links for name in leg}:
                raise ValueError(f"the arm must start at the trunk, and not at the leg link {min(shared)!r}")
            arm = build_arm(tree, arm_links, arm_config, mount, base)

        limb_links = {*arm_links, *(name for leg in leg_links for name in leg)}
        held_joints = tuple(link.joint.name for name, link in tree.items() if link.joint and name not in limb_links)
        tree = trees.merge_links(tree, limb_links)
        legs = tuple(tuple(convert_to_convex(repair_inertia(tree[name])) for name in leg) for leg in leg_links)
        legs = tuple((*leg[:-1], round_foot(leg[-1], trees.compute_default_pose(tree, leg[-1].name))) for leg in legs)
        trunk = _ensure_collider(convert_to_convex(repair_inertia(tree[root])), [leg[0].pos for leg in legs])
        return complete_quadruped(config, trunk, legs, arm, held_joints)


def list_leg_joints(model: Model, feet: Sequence[str]) -> list[list[str]]:
    """Return the joint names of the leg of each of `feet`, from the hip downward."""
    tree = _read_tree(model, feet[0] if feet else "", "foot link")
    with _name_file_in_errors(model):
        return [[joint.name for name in leg if (joint := tree[name].joint)] for leg in find_leg_links(tree, list(feet))]


@contextmanager
def _name_file_in_errors(model: Model) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(model, Robot):
            raise
        raise ValueError(f"{model}: {error}") from None


def _read_tree(model: Model, member: str, label: str) -> Tree:
    """Return the model's tree that has the link `member`."""
    with _name_file_in_errors(model):
        links = model.links if isinstance(model, Robot) else read_links(Path(model).expanduser())
        forest = {link.name: link for link in links}
        root = trees.list_ancestors(forest, validation.check_choice(label, member, forest))[0]
        if other_roots := [link.name for link in links if link.parent is None and link.name != root]:
            warnings.warn(f"{model}: {other_roots} are not connected to {root!r}, and are not simulated", stacklevel=1)
        tree = trees.select_subtree(forest, root)
        for link in tree.values():
            check_collision_meshes(link)
        return tree


def _rename_duplicates(tree: Tree, attached: Tree, config: ArmConfig) -> tuple[Tree, ArmConfig]:
    """Prefix the attached links whose names the robot has too. Joint names reach the robot's driver, so they stay."""
    if duplicates := joint_settings.get_joints(tree).keys() & joint_settings.get_joints(attached).keys():
        raise ValueError(f"the robot and the arm both have the joint {min(duplicates)!r}")
    names = {name: ARM_PREFIX * (name in tree) + name for name in attached}
    renamed = {
        names[name]: replace(link, name=names[name], parent=link.parent and names[link.parent])
        for name, link in attached.items()
    }
    return renamed, replace(config, end_effector=names.get(config.end_effector, config.end_effector))


def _configure_joints(
    tree: Tree, config: RobotConfig, leg_links: list[list[str]], arm_links: list[str], attached: Collection[str]
) -> Tree:
    def list_joint_names(link_names: Collection[str]) -> list[str]:
        return [joint.name for name in link_names if (joint := tree[name].joint)]

    all_names, leg_names = list_joint_names(tree), list_joint_names([name for leg in leg_links for name in leg])
    positions = joint_settings.match_patterns("default_joint_pos", config.default_joint_pos, all_names, (), -np.inf)
    tree = joint_settings.apply_motor_config(tree, config, all_names, leg_names)
    if config.arm:
        scope = list_joint_names(attached or trees.select_subtree(tree, arm_links[0]))
        positions |= joint_settings.match_patterns(
            "default_joint_pos", config.arm.default_joint_pos, scope, (), -np.inf
        )
        tree = joint_settings.apply_motor_config(tree, config.arm, scope, list_joint_names(arm_links))
    joints = joint_settings.get_joints(tree)
    for limb, names in (("a leg", leg_names), ("the arm", list_joint_names(arm_links))):
        for name in names:
            joint_settings.check_controllable(joints[name], limb)
    return joint_settings.apply_default_positions(tree, positions, leg_names)


def _attach_arm(tree: Tree, names: list[str], first_link: str, config: ArmConfig) -> tuple[Tree, g.Vec, Inertia]:
    """Return the joined tree, the mount in the trunk's frame, and the arm's base, whose mass leaves the tree."""
    robot_tree = {name: link for name, link in tree.items() if name not in names}
    root = next(iter(robot_tree))
    parent = validation.check_choice("parent link", config.parent or root, robot_tree)
    parent_pose = trees.compute_default_pose(tree, parent)
    position = config.mount
    if position is None:
        limbs = [name for name, link in robot_tree.items() if link.joint]
        top = compute_link_points(trees.merge_links(robot_tree, limbs)[root])[:, 2].max(initial=0.0)
        position = poses.apply(poses.invert(parent_pose), (*parent_pose[0][:2], float(top)))
    frame = position, g.from_rpy(*config.mount_rpy)
    arm_root = tree[names[0]]
    tree = tree | {arm_root.name: replace(arm_root, parent=parent).with_pose(poses.compose(frame, arm_root.pose))}
    base, moving_links = MASSLESS, trees.select_subtree(tree, first_link)
    for name in names:
        if name not in moving_links:
            base += tree[name].inertia.transform(trees.compute_default_pose(tree, name))
            tree[name] = replace(tree[name], inertia=MASSLESS)
    return tree, poses.apply(parent_pose, frame[0]), base


def _ensure_collider(trunk: Link, hips: Sequence[g.Vec]) -> Link:
    length, width, _ = np.ptp(hips, axis=0).tolist()
    if trunk.colliders and np.ptp(compute_link_points(trunk), axis=0).max() > MIN_TRUNK_FRACTION * length:
        return trunk
    warnings.warn(
        f"the trunk {trunk.name!r} has no collider of its size, so a box between the hips is used", stacklevel=1
    )
    return replace(trunk, colliders=(*trunk.colliders, box((length, width, length / 4), g.vec(np.mean(hips, axis=0)))))
