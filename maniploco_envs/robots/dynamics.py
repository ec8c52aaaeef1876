"""A robot's joint-space inertia, from which gains and their stability follow."""

import numpy as np

from ..math import geometry as g
from .kinematics import compute_link_poses
from .model import Robot

BASE_DOF_COUNT = 6


def compute_mass_matrix(robot: Robot, joint_pos: np.ndarray) -> np.ndarray:
    """Return the inertia at `joint_pos`, without armature. The base's linear and angular velocities come first."""
    link_poses = compute_link_poses(robot, g.ZERO, g.IDENTITY, joint_pos)
    size = BASE_DOF_COUNT + len(robot.joints)
    mass_matrix, columns = np.zeros((size, size)), iter(range(BASE_DOF_COUNT, size))
    twists: dict[str | None, np.ndarray] = {
        None: np.eye(size, BASE_DOF_COUNT)
    }  # by link: the velocity at the base's origin, for each coordinate
    for link, (position, quat) in zip(robot.links, link_poses, strict=True):
        twists[link.name] = twist = twists[link.parent].copy()
        if link.joint:
            axis = g.rotate(quat, link.joint.axis)
            twist[next(columns)] = axis + g.ZERO if link.joint.is_prismatic else g.cross(position, axis) + axis
        inertia, angular = link.inertia.transform((position, quat)), twist[:, 3:]
        linear = twist[:, :3] + np.cross(angular, inertia.com)
        mass_matrix += inertia.mass * linear @ linear.T + angular @ inertia.tensor @ angular.T
    return mass_matrix
