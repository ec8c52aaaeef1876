"""Domain randomization and disturbances: each episode's dynamics, the action delay, and pushes."""

import math
from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, Records, compiled
from ...robots.inertia_kernels import INERTIA, allocate_tensor, combine_inertias, diagonalize_tensor
from ...robots.legged import Quadruped
from ...robots.legged_params import CONTROL_RATE, Layout
from ...robots.model import Inertia
from .contact_faults import CONTACT_FAULTS, sample_contact_faults
from .ranges import MAX_DELAY

PUSH_PERIOD_STEPS = 3 * CONTROL_RATE
START_JOINT_HALF_RANGE = 0.1  # rad
DELAY_BUFFER_LENGTH = round(MAX_DELAY * CONTROL_RATE) + 2


def build_disturbance_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("rng_state", "u8", 1),  # separate, so that disturbances do not change a seed's commands
            ("contact_faults", CONTACT_FAULTS),
            ("past_targets", "f8", (DELAY_BUFFER_LENGTH, layout.joint_count)),  # a ring buffer
            *((name, "f8") for name in ("delay_steps", "noise_scale", "push_speed")),
        ]
    )


def build_start_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("base_pos", "f8", 3),
            ("base_quat", "f8", 4),
            ("ground_friction", "f8"),
            ("joint_pos", "f8", (layout.joint_count,)),
            ("strength", "f8", (layout.joint_count,)),
        ]
    )


@compiled
def sample_disturbances(disturbances: Record, privileged: Record, ranges: Record, rng_state: Any) -> None:
    disturbances.rng_state[0] = random.next_bits(rng_state)
    sample_contact_faults(disturbances.contact_faults, ranges.contact_faults, disturbances.rng_state)
    disturbances.noise_scale = random.sample_range(rng_state, ranges.sensor_noise)
    disturbances.push_speed = random.sample_range(rng_state, ranges.pushes)
    privileged.action_delay[0] = delay = random.sample_range(rng_state, ranges.action_delay, ranges.extremes)
    disturbances.delay_steps = delay * CONTROL_RATE


@compiled
def sample_dynamics(start: Record, privileged: Record, ranges: Record, params: Record, rng_state: Any) -> None:
    """Sample payloads, friction, and each joint's strength and initial angle."""
    privileged.payload[0] = random.sample_range(rng_state, ranges.payload, ranges.extremes)
    privileged.hand_payload[0] = random.sample_range(rng_state, ranges.hand_payload, ranges.extremes)
    privileged.friction[0] = start.ground_friction = random.sample_range(rng_state, ranges.friction, ranges.extremes)
    for axis in range(3):
        privileged.payload_offset[axis] = random.sample_range(rng_state, ranges.payload_offset, ranges.extremes)
        privileged.trunk_offset[axis] = random.sample_range(rng_state, ranges.trunk_offset)
    for joint in range(len(params.default)):
        interval = ranges.arm_strength if joint < params.arm.size else ranges.leg_strength
        privileged.strength[joint] = start.strength[joint] = random.sample_range(rng_state, interval, ranges.extremes)
        angle = params.default[joint] + random.sample_symmetric(rng_state, START_JOINT_HALF_RANGE)
        start.joint_pos[joint] = g.clamp(angle, params.lower[joint], params.upper[joint])


def build_inertia_records(quadruped: Quadruped) -> Records:
    """Return the two parts of each varied link: the trunk and the arm's base, and the hand and its payload."""
    arm = quadruped.arm
    parts = [(quadruped.trunk.inertia, arm.base)]
    parts += [(link.inertia, Inertia.point(0.0, arm.hand_point)) for link in arm.links[-1:]]
    return np.array([[(each.mass, each.com, each.tensor) for each in pair] for pair in parts], INERTIA)


@compiled
def write_link_inertias(setups: Records, observations: Records, parts: Records, env_ids: np.ndarray) -> None:
    """Add the payloads in `observations` to the trunk and the hand. `parts` is from `build_inertia_records`."""
    tensor = allocate_tensor()
    for env_index in env_ids:
        setup, privileged = setups[env_index], observations[env_index]
        for link in range(len(parts)):
            is_trunk = 1.0 * (link == 0)
            mass, com = combine_inertias(
                parts[link, 0],
                g.scale(g.vec(privileged.trunk_offset), is_trunk),
                parts[link, 1],
                privileged.payload[0] if is_trunk else privileged.hand_payload[0],
                g.scale(g.vec(privileged.payload_offset), is_trunk),
                tensor,
            )
            moments, axes = diagonalize_tensor(tensor)
            setup.link_mass[link] = mass
            g.copy_into(setup.link_com[link], com)
            g.copy_into(setup.link_moments[link], moments)
            g.copy_into(setup.link_axes[link], axes)


@compiled
def write_delayed_targets(
    drive: Record, disturbances: Record, target: np.ndarray, joint_ids: np.ndarray, step: int
) -> None:
    """Store `target`, and drive the joints with that of `delay_steps` ago. A fraction blends two targets."""
    g.copy_into(disturbances.past_targets[step % DELAY_BUFFER_LENGTH], target)
    whole_steps = int(disturbances.delay_steps)
    newer = disturbances.past_targets[(step - whole_steps) % DELAY_BUFFER_LENGTH]
    older = disturbances.past_targets[(step - whole_steps - 1) % DELAY_BUFFER_LENGTH]
    for joint, joint_id in enumerate(joint_ids):
        drive.target[joint_id] = newer[joint] + (disturbances.delay_steps - whole_steps) * (older[joint] - newer[joint])


@compiled
def write_push(drive: Record, disturbances: Record, step: int) -> None:
    g.fill(drive.push, 0.0)
    if step and step % PUSH_PERIOD_STEPS == 0:
        direction = random.sample_symmetric(disturbances.rng_state, math.pi)
        g.copy_into(drive.push, g.from_spherical((disturbances.push_speed, 0.0, direction)))
