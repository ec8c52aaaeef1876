"""Keeps the joint torques that PyBullet computes once per physics step from making the robot oscillate."""

from dataclasses import replace

import numpy as np

from ..robots.dynamics import BASE_DOF_COUNT, compute_mass_matrix
from ..robots.model import Inertia, Link, Robot
from .scene import Scene

MIN_PD_RATE = 200
MAX_PHYSICS_RATE = 4000


def add_rotor_inertia(inertia: Inertia, link: Link, physics_rate: int) -> Inertia:
    """Return `inertia`, which is that of `link`, plus a moment about the axis of its PD joint.

    The moment stands for the armature, which PyBullet lacks, and makes the step implicit in the passive damping.
    """
    joint = link.joint
    if joint is None or not joint.kp or not (extra := joint.armature + joint.damping / physics_rate):
        return inertia
    if joint.is_prismatic:
        return replace(inertia, mass=inertia.mass + extra)
    return replace(inertia, tensor=inertia.tensor + extra * np.outer(joint.axis, joint.axis))


def stabilize_scene(scene: Scene) -> Scene:
    """Return `scene` at the lowest multiple of its physics rate at which the PD motors are stable.

    They are stable if every eigenvalue of M⁻¹·(kd·dt + kp·dt²/2) is below 2.
    """
    robot = scene.robot
    if not robot.kp.any():
        return scene
    damping = robot.kd + robot.get_joint_values("damping")
    for rate in range(scene.physics_rate, max(MAX_PHYSICS_RATE, scene.physics_rate) + 1, scene.physics_rate):
        links = tuple(replace(link, inertia=add_rotor_inertia(link.inertia, link, rate)) for link in robot.links)
        mass_matrix = compute_mass_matrix(Robot(links), robot.default_joint_pos)
        inverse_mass = np.linalg.pinv(mass_matrix)[BASE_DOF_COUNT:, BASE_DOF_COUNT:]
        scale = np.sqrt(damping / rate + robot.kp / rate**2 / 2)
        eigenvalues, eigenvectors = np.linalg.eigh(scale[:, None] * inverse_mass * scale)
        if eigenvalues[-1] < 2:
            return scene if rate == scene.physics_rate else replace(scene, physics_rate=rate)
    joint = robot.joints[np.abs(eigenvectors[:, -1]).argmax()]
    raise ValueError(
        f"PyBullet's PD motor of {joint.name!r} is unstable with kp={joint.kp:g} and kd={joint.kd:g} even at "
        f"{rate} Hz; lower the gains, or use engine='mujoco'"
    )
