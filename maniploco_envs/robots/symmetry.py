"""Finds a robot's left-right mirror symmetry from its description."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .. import validation
from ..math import geometry as g
from ..math import poses
from .kinematics import compute_link_poses
from .legged import Quadruped
from .model import Joint, Robot

POLAR = (1, -1, 1)
"""The signs that a reflection in the x-z plane gives a position or a velocity."""
AXIAL = (-1, 1, -1)
"""The signs that it gives a rotation vector or an angular velocity."""

TOLERANCE = 1e-3  # m, rad, or relative
MASS_TOLERANCE = 0.02  # relative
COM_TOLERANCE = 0.015  # m; manufacturers' files are a few millimetres off centre


class Mirror(NamedTuple):
    """A signed permutation: the mirror image of `values` is `values[..., indices] * signs`."""

    indices: np.ndarray
    signs: np.ndarray

    @classmethod
    def from_signs(cls, signs: tuple[int, ...]) -> "Mirror":
        return cls(np.arange(len(signs)), np.array(signs))

    @classmethod
    def concatenate(cls, mirrors: "list[Mirror]") -> "Mirror":
        """Return the mirror of concatenated arrays."""
        offsets = np.cumsum([0, *(len(mirror.indices) for mirror in mirrors[:-1])])
        indices = [mirror.indices + offset for mirror, offset in zip(mirrors, offsets, strict=True)]
        return cls(np.concatenate(indices), np.concatenate([mirror.signs for mirror in mirrors]))

    def select(self, start: int, stop: int) -> "Mirror":
        """Return the mirror of `values[start:stop]`, which must map onto itself."""
        return Mirror(self.indices[start:stop] - start, self.signs[start:stop])


def find_quadruped_mirror(quadruped: Quadruped, robot: Robot) -> Mirror | None:
    """Return the joints' mirror under the setting `symmetry`. `robot` is `quadruped.robot` with the chosen gains."""
    if isinstance(quadruped.symmetry, Mapping):
        return _build_mirror(robot.joint_names, quadruped.symmetry)
    hand_pose = compute_link_poses(robot, g.ZERO, g.IDENTITY, robot.default_joint_pos)[quadruped.arm_joint_count]
    hand_y, left = poses.apply(hand_pose, quadruped.arm.hand_point)[1], g.rotate(hand_pose[1], (0.0, 1.0, 0.0))[1]
    is_hand_centred = abs(hand_y) < TOLERANCE and abs(left) > 1 - TOLERANCE
    if quadruped.symmetry is False or (quadruped.symmetry is None and not is_hand_centred):
        return None
    mirror = find_joint_mirror(robot, is_strict=not quadruped.symmetry)
    if quadruped.symmetry and not (mirror and is_hand_centred):
        raise ValueError("symmetry=True, but the joints or the hand are not symmetric in the default pose")
    return mirror


def _build_mirror(joint_names: list[str], partners: Mapping[str, tuple[str, int]]) -> Mirror:
    indices, signs = np.arange(len(joint_names)), np.ones(len(joint_names), int)
    for name, (partner, sign) in partners.items():
        pair = [
            joint_names.index(validation.check_choice("symmetry joint", each, joint_names)) for each in (name, partner)
        ]
        indices[pair], signs[pair] = pair[::-1], validation.check_choice(f"symmetry sign of {name!r}", sign, (-1, 1))
    if (indices[indices] != np.arange(len(indices))).any():
        raise ValueError("symmetry must give each joint one mirror joint")
    return Mirror(indices, signs)


def find_joint_mirror(robot: Robot, is_strict: bool = True) -> Mirror | None:
    """Return how the joint positions map under a left-right reflection, or None if the robot is not symmetric.

    Unless `is_strict`, only the links' origins and the joints' axes are compared, and not masses or motors.
    """
    link_poses = compute_link_poses(robot, g.ZERO, g.IDENTITY, robot.get_joint_values("default"))
    masses = np.array([link.inertia.mass for link in robot.links])
    origins = np.array([pos for pos, _ in link_poses])
    coms = origins + [
        g.rotate(quat, g.vec(link.inertia.com)) for link, (_, quat) in zip(robot.links, link_poses, strict=True)
    ]
    # matches[a, b] is whether link b is the mirror image of link a.
    matches = np.abs(origins[:, None] * POLAR - origins).max(2) < TOLERANCE
    if is_strict:
        matches &= np.abs(coms[:, None] * POLAR - coms).max(2) < COM_TOLERANCE
        matches &= np.isclose(masses[:, None], masses, rtol=MASS_TOLERANCE)
    if not matches.any(1).all():
        return None

    jointed_links = [index for index, link in enumerate(robot.links) if link.joint]
    axes = np.array(
        [g.rotate(link_poses[link][1], joint.axis) for link, joint in zip(jointed_links, robot.joints, strict=True)]
    )
    indices: list[int] = []
    signs: list[int] = []
    for link, joint, axis in zip(jointed_links, robot.joints, axes, strict=True):
        alignments = matches[link, jointed_links] * (axes @ (axis * (POLAR if joint.is_prismatic else AXIAL)))
        index = int(np.abs(alignments).argmax())
        if abs(alignments[len(indices)]) > 1 - TOLERANCE:  # rather than a coaxial joint at the same origin
            index = len(indices)
        sign = int(np.sign(alignments[index]))
        has_same_motor = not is_strict or _has_mirrored_motor(joint, robot.joints[index], sign)
        if abs(alignments[index]) < 1 - TOLERANCE or not has_same_motor:
            return None
        indices.append(index)
        signs.append(sign)
    return Mirror(np.array(indices), np.array(signs))


def _has_mirrored_motor(joint: Joint, other: Joint, sign: int) -> bool:
    def get_parameters(motor: Joint, direction: int) -> list[float]:
        travel = sorted(direction * (limit - motor.default) for limit in (motor.lower, motor.upper))
        return [*travel, motor.effort, motor.speed, motor.kp, motor.kd]

    return np.allclose(get_parameters(joint, sign), get_parameters(other, 1), rtol=TOLERANCE, atol=TOLERANCE)
