"""Samples the base's commands and the hand's goal path. Goals are in the goal frame."""

import itertools
from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, compiled
from ...robots.legged_params import BASE_COMMANDS, CONTROL_RATE, get_shoulder_offset
from .options import SO3
from .reachability import can_reach, project_on_workspace

GROUND_CLEARANCE = 0.05
PATH_CHECKS = 32
PATH_TRIES = 100
ORIENTATION_TRIES = 10
REACH_TRIES = 8
ROLL_HALF_RANGE = 0.8

COMMAND = np.dtype(
    [
        *((name, "f8") for name in BASE_COMMANDS),
        ("goal_pos", "f8", 3),
        ("goal_quat", "f8", 4),
        ("target_pos", "f8", 3),  # with goal_frame="world", it may be out of reach, and the goal follows it
        ("target_quat", "f8", 4),
    ]
)
PATH = np.dtype(
    [
        ("start", "f8", 3),  # (l, p, y)
        ("end", "f8", 3),
        ("start_quat", "f8", 4),
        ("end_quat", "f8", 4),
        ("duration", "f8"),
        ("hold", "f8"),
        ("elapsed", "f8"),
    ]
)


def check_ranges(params: Record, ranges: Record) -> None:
    corners = itertools.product(*(np.linspace(ranges[name][0], ranges[name][1], 5) for name in "lpy"))
    if params["arm"]["size"] and not any(is_path_clear(lpy, lpy, params) for lpy in corners):
        raise ValueError("commands leave no goal: all of l, p and y lie in the robot's body or at the ground")


@compiled
def sample_velocity_command(command: Record, ranges: Record, rng_state: Any) -> None:
    command.vx, command.yaw_rate = (
        random.sample_range(rng_state, ranges.vx, ranges.extremes),
        random.sample_range(rng_state, ranges.yaw_rate, ranges.extremes),
    )
    if ranges.mirror_yaw_rate and random.sample_bernoulli(rng_state, 0.5):
        command.yaw_rate = -command.yaw_rate
    command.vy = random.sample_range(rng_state, ranges.vy, ranges.extremes) if ranges.has_vy else 0.0
    if random.sample_bernoulli(rng_state, ranges.stand):
        command.vx = command.vy = command.yaw_rate = 0.0


@compiled
def sample_posture_command(command: Record, params: Record, ranges: Record, rng_state: Any) -> None:
    command.height = random.sample_range(rng_state, ranges.height) if ranges.has_height else params.standing_height
    command.pitch = random.sample_range(rng_state, ranges.pitch) if ranges.has_pitch else 0.0


@compiled
def is_standing(command: Record) -> bool:
    return command.vx == 0 and command.vy == 0 and command.yaw_rate == 0


@compiled
def sample_path(path: Record, start: g.Vec, start_quat: g.Quat, params: Record, ranges: Record, rng_state: Any) -> None:
    end, end_quat = start, start_quat  # if the ranges allow no path from here, the goal stays
    unreachable_count = 0
    for _ in range(PATH_TRIES):
        candidate = (
            random.sample_range(rng_state, ranges.l, ranges.extremes),
            random.sample_range(rng_state, ranges.p),
            random.sample_range(rng_state, ranges.y),
        )
        if is_path_clear(start, candidate, params):
            end = candidate
            is_reachable, end_quat = sample_goal_orientation(end, params, ranges, rng_state)
            unreachable_count += not is_reachable
            if is_reachable or unreachable_count == REACH_TRIES:
                break
    g.copy_into(path.start, start)
    g.copy_into(path.end, end)
    g.copy_into(path.start_quat, start_quat)
    g.copy_into(path.end_quat, end_quat)
    path.duration, path.hold, path.elapsed = (
        random.sample_range(rng_state, ranges.T, ranges.extremes),
        random.sample_range(rng_state, ranges.hold),
        0.0,
    )


@compiled
def advance_path(path: Record, command: Record, params: Record, ranges: Record, rng_state: Any) -> None:
    """Move the goal on by one control step."""
    if path.elapsed >= path.duration + path.hold - 1e-9:
        sample_path(path, g.vec(path.end), g.quat(path.end_quat), params, ranges, rng_state)
    path.elapsed += 1 / CONTROL_RATE
    fraction = min(path.elapsed / path.duration, 1.0)
    g.copy_into(command.goal_pos, _interpolate_path(g.vec(path.start), g.vec(path.end), fraction))
    g.copy_into(command.goal_quat, g.slerp(g.quat(path.start_quat), g.quat(path.end_quat), fraction))


@compiled
def _interpolate_path(start: g.Vec, end: g.Vec, fraction: float) -> g.Vec:
    return g.from_spherical(g.add(start, g.scale(g.sub(end, start), fraction)))


@compiled
def is_path_clear(start: g.Vec, end: g.Vec, params: Record) -> bool:
    low, high = params.body_box[0], params.body_box[1]
    for check in range(PATH_CHECKS, 0, -1):
        x, y, z = _interpolate_path(start, end, check / PATH_CHECKS)
        in_body = low[0] < x < high[0] and low[1] < y < high[1] and low[2] < z < high[2]
        if in_body or z + params.goal_height < GROUND_CLEARANCE:
            return False
    return True


@compiled
def sample_goal_orientation(lpy: g.Vec, params: Record, ranges: Record, rng_state: Any) -> tuple[bool, g.Quat]:
    """Return whether the joints' limits allow a goal at `lpy`, and an orientation for it."""
    goal = g.from_spherical(lpy)
    if not params.has_closed_form:
        is_reachable, quat = project_on_workspace(params, goal, _sample_outward_orientation(lpy, ranges, rng_state))
        return is_reachable, random.sample_rotation(rng_state) if ranges.orientation == SO3 else quat
    if ranges.orientation == SO3:
        return True, random.sample_rotation(rng_state)
    for _ in range(ORIENTATION_TRIES):
        quat = _sample_outward_orientation(lpy, ranges, rng_state)
        if can_reach(params, goal, quat):
            return True, quat
    return True, get_radial_orientation(goal, params)


@compiled
def _sample_outward_orientation(lpy: g.Vec, ranges: Record, rng_state: Any) -> g.Quat:
    roll = random.sample_symmetric(rng_state, ROLL_HALF_RANGE)
    elevation = lpy[1] + random.sample_symmetric(rng_state, ranges.deviation)
    return g.from_rpy(roll, -elevation, lpy[2] + random.sample_symmetric(rng_state, ranges.deviation))


@compiled
def get_radial_orientation(goal: g.Vec, params: Record) -> g.Quat:
    _, up, yaw = g.to_spherical(get_shoulder_offset(goal, params))
    return g.from_rpy(0.0, -up, yaw)
