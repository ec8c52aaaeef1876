"""Builds an arm from the chain that ends at its end effector: the hand's frame, the reach and the gains."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import validation
from ..math import geometry as g
from ..math import poses
from .colliders import convert_to_convex
from .config import ArmConfig
from .dynamics import BASE_DOF_COUNT, compute_mass_matrix
from .gripper import build_gripper, compute_closing_direction, find_finger_names
from .inertia_repair import repair_inertia
from .joint_settings import cap_speed
from .kinematics import MAX_JOINTS, allocate_jacobian, compute_tip_pose, make_chain
from .legged import Arm
from .model import GRAVITY, Inertia, Link, Robot, X, Y, Z
from .tree import Tree, compute_default_pose, list_ancestors, merge_links, rotate_link_frame, select_subtree

MIN_JOINT_COUNT = 4
DEFAULT_SPEED = math.pi  # rad/s
MAX_PLAUSIBLE_SPEED = 50.0  # rad/s
# The default gains are the WidowX's, in terms of each joint's load.
NATURAL_FREQUENCY = 18.0  # rad/s
DAMPING_RATIO = 0.5
MAX_GRAVITY_DEFLECTION = 0.05  # rad
MAX_FRICTION_DEFLECTION = 0.02  # rad
MIN_ROTOR_INERTIA = 0.006  # kg·m² for each kilogram of the arm
ARMATURE_SECONDS = 0.005  # a rotor inertia of this times kd keeps explicit damping stable at 200 Hz in any pose
INERTIA_SAMPLE_COUNT = 12
REACH_SAMPLE_COUNT = 3000


def find_arm_links(tree: Tree, config: ArmConfig) -> list[str]:
    """Return the links of the arm's controlled joints, from the trunk outward."""
    validation.check_choice("end_effector link", config.end_effector, tree)
    links = {link.joint.name: name for name in list_ancestors(tree, config.end_effector) if (link := tree[name]).joint}
    if config.joints is not None:
        selected = [validation.check_choice("arm joint", name, links) for name in config.joints]
        links = {joint: name for joint, name in links.items() if joint in selected}
    if not MIN_JOINT_COUNT <= len(links) <= MAX_JOINTS:
        raise ValueError(
            f"an arm needs {MIN_JOINT_COUNT} to {MAX_JOINTS} joints, and the chain to {config.end_effector!r} has "
            f"{len(links)}: {list(links)}; choose another end_effector, or name the controlled ones in `joints`"
        )
    return list(links.values())


def build_arm(tree: Tree, link_names: Sequence[str], config: ArmConfig, mount: g.Vec | None, base: Inertia) -> Arm:
    """Return the arm with the joints of `link_names`. Its `mount` is by default the first joint's position."""
    hand, trunk = link_names[-1], next(iter(tree.values()))
    effector_pose = compute_default_pose(tree, config.end_effector, hand)
    hand_point = poses.apply(effector_pose, config.end_effector_offset)
    hand_joints = [name for name, link in select_subtree(tree, hand).items() if link.joint]
    tree = merge_links(tree, {*link_names, *hand_joints})
    finger_names = find_finger_names(tree, hand)
    quat = (
        _choose_hand_frame(tree, link_names, effector_pose[1], hand_point, finger_names)
        if config.hand_rpy is None
        else g.multiply(effector_pose[1], g.from_rpy(*config.hand_rpy))
    )
    tree, hand_point = rotate_link_frame(tree, hand, quat), g.quat_rotate_inverse(quat, hand_point)

    rigid_tree = merge_links(tree, link_names)
    links = [convert_to_convex(repair_inertia(rigid_tree[name])) for name in link_names]
    if config.hand_colliders is not None:
        links[-1] = replace(links[-1], colliders=tuple(config.hand_colliders))
    links = _derive_motors(trunk, links)
    gripper = None
    if finger_names:
        palm = replace(repair_inertia(tree[hand]), joint=links[-1].joint)
        gripper = build_gripper(palm, [repair_inertia(tree[name]) for name in finger_names], hand_point)
    shoulder, has_closed_form = compute_default_pose(tree, link_names[1])[0], _has_closed_form(links, hand_point)
    length = _compute_length(Robot((trunk, *links)), hand_point, has_closed_form)
    return Arm(tuple(links), mount or links[0].pos, base, hand_point, shoulder, length, has_closed_form, gripper)


def _choose_hand_frame(
    tree: Tree, link_names: Sequence[str], effector_quat: g.Quat, hand_point: g.Vec, finger_names: Sequence[str]
) -> g.Quat:
    """Return the hand's frame in its link's. Of the end effector's axes, x points outward, and y closes or is left."""
    hand_pose = compute_default_pose(tree, link_names[-1])
    to_hand = poses.invert(hand_pose)
    offsets = [g.sub(hand_point, poses.apply(to_hand, compute_default_pose(tree, name)[0])) for name in link_names]
    outward = next((offset for offset in reversed(offsets) if g.norm(offset) > 0.005), X)
    axes = poses.rotation_matrix(effector_quat).T
    axes = np.concatenate([axes, -axes])
    x_axis = axes[(axes @ outward).argmax()]
    axes = axes[np.abs(axes @ x_axis) < 0.5]
    if finger_names:
        alignments = np.abs(axes @ compute_closing_direction(tree[finger_names[0]]))
        axes = axes[np.isclose(alignments, alignments.max())]
    y_axis = axes[(axes @ g.quat_rotate_inverse(hand_pose[1], Y)).argmax()]
    return poses.quat_from_axes(x_axis, y_axis)


def _sample_joint_positions(robot: Robot, count: int) -> np.ndarray:
    default = robot.default_joint_pos
    lower, upper = np.clip(robot.joint_pos_limits.T, default - math.pi, default + math.pi)
    return np.random.default_rng(0).uniform(lower, upper, (count, len(default)))


def _derive_motors(trunk: Link, links: list[Link]) -> list[Link]:
    """Fill in the gains, the rotor inertia and the speed limit of each joint that lacks them."""
    robot = Robot((trunk, *links))
    joints = [cap_speed(joint, DEFAULT_SPEED, MAX_PLAUSIBLE_SPEED) for joint in robot.joints]
    if not all(joint.kp and joint.kd for joint in joints):
        matrices = np.array(
            [compute_mass_matrix(robot, each) for each in _sample_joint_positions(robot, INERTIA_SAMPLE_COUNT)]
        )
        min_inertia = MIN_ROTOR_INERTIA * float(sum(link.inertia.mass for link in links))
        inertias = np.diagonal(matrices, 0, 1, 2)[:, BASE_DOF_COUNT:].max(0) + min_inertia
        gravity_torques = GRAVITY * np.abs(matrices[:, 2, BASE_DOF_COUNT:]).max(0)
        for index, (joint, inertia, torque) in enumerate(zip(joints, inertias, gravity_torques, strict=True)):
            kp = joint.kp or max(
                NATURAL_FREQUENCY**2 * inertia,
                torque / MAX_GRAVITY_DEFLECTION,
                joint.friction / MAX_FRICTION_DEFLECTION,
            )
            damping = 2 * DAMPING_RATIO * math.sqrt(kp * inertia)
            kd = joint.kd or max(damping - joint.damping, 0.2 * damping)
            armature = joint.armature or ARMATURE_SECONDS * (kd + kp * ARMATURE_SECONDS)
            joints[index] = replace(joint, kp=float(kp), kd=float(kd), armature=float(armature))
    return [replace(link, joint=joint) for link, joint in zip(links, joints, strict=True)]


def _has_closed_form(links: Sequence[Link], hand_point: g.Vec) -> bool:
    joints = [link.joint for link in links if link.joint]
    return (
        [joint.axis for joint in joints] == [Z, Y, Y, X, Y, X]
        and not any(any(link.rpy) for link in links)
        and not any((*links[1].pos[:2], links[2].pos[1], *hand_point[1:]))
        and all(link.pos[0] > 0 and not any(link.pos[1:]) for link in links[3:])
        and all(joints[index].upper - joints[index].lower >= 2 * math.pi for index in (3, 5))
    )


def _compute_length(robot: Robot, hand_point: g.Vec, has_closed_form: bool) -> float:
    if has_closed_form:
        return g.norm(robot.links[3].pos) + sum(pos[0] for pos in (*(link.pos for link in robot.links[4:]), hand_point))
    chain, jacobian = make_chain(robot, robot.links[-1].name, hand_point), allocate_jacobian()
    samples = _sample_joint_positions(robot, REACH_SAMPLE_COUNT)
    samples[:, 0] = robot.default_joint_pos[0]
    shoulder = compute_default_pose({link.name: link for link in robot.links}, robot.links[2].name)[0]
    return max(math.dist(compute_tip_pose(chain, each, jacobian)[0], shoulder) for each in samples)
