"""A job's scene: the tracking task's, with fingers and props."""

import itertools
from dataclasses import replace

from ...physics.scene import GROUND, Contact, Prop, Scene
from ...robots.legged import Arm
from ...robots.model import Robot


def add_props_to_scene(scene: Scene, arm: Arm, props: tuple[Prop, ...], sensed_contacts: tuple[Contact, ...]) -> Scene:
    """Return `scene` with fingers and props. Everything collides with the props, and the arm with legs and trunk.

    In `sensed_contacts`, a part may be "left" or "right" (a finger, or the fixed jaw), "hand" or "body".
    """
    links, gripper, arm_end = scene.robot.links, arm.gripper, 1 + len(arm.links)
    assert gripper is not None
    finger_names = tuple(link.name for link in gripper.fingers)
    hand = (*(link.name for link in (gripper.palm,) if link.colliders), *finger_names)
    left, right = hand[::-1] if gripper.opening_side > 0 else hand[-2:]
    body = tuple(link.name for link in links if link.colliders and link.name not in hand)
    groups = {"left": (left,), "right": (right,), "hand": hand, "body": body}
    fixed_props, free_props = (tuple(prop.name for prop in props if prop.fixed == fixed) for fixed in (True, False))
    arm_parts = tuple(link.name for link in links[1:arm_end] if link.colliders)
    chassis = tuple(link.name for link in (links[0], *links[arm_end:]) if link.colliders)
    job_contacts = (
        *sensed_contacts,
        Contact("bad", (*arm_parts, *finger_names), chassis),
        Contact("bad", ("body",), fixed_props),
        Contact(None, ("hand",), (GROUND, *fixed_props)),
        Contact(None, free_props, (GROUND, "hand", "body", *fixed_props, *free_props)),
    )
    existing_pairs, contacts = set(map(frozenset, scene.pairs)), list(scene.contacts)
    for contact in job_contacts:
        sides = (
            [part for name in side for part in groups.get(name, (name,))] for side in (contact.parts, contact.against)
        )
        for part, other in itertools.product(*sides):
            if part != other and (pair := frozenset((part, other))) not in existing_pairs:
                existing_pairs.add(pair)
                contacts.append(Contact(contact.name, (part,), (other,)))
    fingers = (
        replace(link, joint=link.joint and replace(link.joint, is_self_locking=True)) for link in gripper.fingers
    )
    robot = Robot((*links[:arm_end], *fingers, *links[arm_end:]))
    return replace(scene, robot=robot, contacts=tuple(contacts), props=props, grasping=True)
