"""Operations on a tree of links, which is a dict by name with parents before their children."""

from collections.abc import Collection
from dataclasses import replace

from ..math import geometry as g
from ..math import poses
from .model import Link

Tree = dict[str, Link]


def list_ancestors(tree: Tree, name: str) -> list[str]:
    """Return the names from the root down to `name`, inclusive."""
    names = [name]
    while parent := tree[names[-1]].parent:
        names.append(parent)
    return names[::-1]


def select_subtree(tree: Tree, root: str) -> Tree:
    subtree = {root: tree[root]}
    for name, link in tree.items():
        if link.parent in subtree:
            subtree[name] = link
    return subtree


def get_default_pose(link: Link) -> poses.Pose:
    return link.compute_pose(link.joint.default if link.joint else 0.0)


def compute_default_pose(tree: Tree, name: str, ancestor: str | None = None) -> poses.Pose:
    """Return the pose of `name` in the frame of `ancestor`, or of the root, at the default joint positions."""
    names, pose = list_ancestors(tree, name), poses.ORIGIN
    for each in names[names.index(ancestor or names[0]) + 1 :]:
        pose = poses.compose(pose, get_default_pose(tree[each]))
    return pose


def merge_links(tree: Tree, kept_names: Collection[str]) -> Tree:
    """Merge each link outside `kept_names`, at its default position, into its nearest kept ancestor or the root."""
    merged: Tree = {}
    frames: dict[str, tuple[str, poses.Pose]] = {}
    for name, link in tree.items():
        if link.parent is None:
            merged[name], frames[name] = link, (name, poses.ORIGIN)
            continue
        owner, parent_frame = frames[link.parent]
        if name in kept_names:
            merged[name] = replace(link, parent=owner).with_pose(poses.compose(parent_frame, link.pose))
            frames[name] = name, poses.ORIGIN
        else:
            frames[name] = owner, poses.compose(parent_frame, get_default_pose(link))
            part, target = _transform_contents(link, frames[name][1]), merged[owner]
            merged[owner] = replace(
                target,
                inertia=target.inertia + part.inertia,
                colliders=target.colliders + part.colliders,
                visuals=target.visuals + part.visuals,
            )
    return merged


def rotate_link_frame(tree: Tree, name: str, quat: g.Quat) -> Tree:
    """Return the same robot, in which the frame of the link `name` is its old frame rotated by `quat`."""
    if quat == g.IDENTITY:
        return tree
    old_frame = g.ZERO, g.inverse(quat)
    link = _transform_contents(tree[name], old_frame)
    if link.parent:
        link = link.with_pose(poses.compose(link.pose, (g.ZERO, quat)))
    if link.joint:
        link = link.with_joint(axis=g.quat_rotate_inverse(quat, link.joint.axis))
    children = [child for child in tree.values() if child.parent == name]
    return (
        tree | {name: link} | {child.name: child.with_pose(poses.compose(old_frame, child.pose)) for child in children}
    )


def _transform_contents(link: Link, frame: poses.Pose) -> Link:
    return replace(
        link,
        inertia=link.inertia.transform(frame),
        colliders=tuple(shape.transform(frame) for shape in link.colliders),
        visuals=tuple(shape.transform(frame) for shape in link.visuals),
    )
