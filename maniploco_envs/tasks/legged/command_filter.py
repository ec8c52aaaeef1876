"""Converts external requests into commands that a tracking policy can follow: reachable and rate-limited."""

import math

import numpy as np

from ...math import geometry as g
from ...math.compiled import Record, Records, compiled
from ...robots.legged_params import BASE_COMMANDS, DT
from .commands import GROUND_CLEARANCE, get_radial_orientation

VX = (-0.3, 1.0)
YAW_RATE = (-1.0, 1.0)
RADIANS_PER_METRE = 5.0  # the hand may turn this much faster than it may move

REQUEST = np.dtype(
    [
        ("position", "f8", 3),  # goal frame
        ("rpy", "f8", 3),  # NaN points the hand away from the shoulder
        *((name, "f8") for name in (*BASE_COMMANDS, "gripper", "hand_speed")),
    ]
)


def build_base_limits(ranges: Record, standing_height: float, is_widened: bool) -> np.ndarray:
    """Return (low, high) of each of BASE_COMMANDS, for a policy that was trained on `ranges`.

    The speeds' limits include zero, so that clamping never makes the robot faster. With `is_widened`, they also
    include VX and YAW_RATE, which the tracking policies follow in simulation.
    """
    limits = {name: list(ranges[name]) for name in BASE_COMMANDS}
    if ranges["mirror_yaw_rate"]:
        limits["yaw_rate"] += [-each for each in limits["yaw_rate"]]
    for name, widened in (("vx", VX), ("vy", ()), ("yaw_rate", YAW_RATE)):
        limits[name] += [0.0, *(widened if is_widened else ())]
    if not ranges["has_height"]:
        limits["height"] = [standing_height]
    return np.array([(min(values), max(values)) for values in limits.values()])


@compiled
def clamp_to_workspace(pos: g.Vec, params: Record) -> g.Vec:
    (length, elevation, azimuth), limits = g.to_spherical(pos), params.workspace
    length, elevation = g.clamp(length, limits[0, 0], limits[0, 1]), g.clamp(elevation, limits[1, 0], limits[1, 1])
    x, y, z = g.from_spherical((length, elevation, g.clamp(azimuth, limits[2, 0], limits[2, 1])))
    z = max(z, GROUND_CLEARANCE - params.goal_height)
    low, high = params.body_box[0], params.body_box[1]
    front, left, right, above = high[0] - x, high[1] - y, y - low[1], high[2] - z
    depth = min(front, left, right, above)
    if depth <= 0 or x <= low[0]:
        return x, y, z
    return (
        x + depth * (depth == front),
        y + depth * (1 if depth == left else -1 * (depth == right)),
        z + depth * (depth == above),
    )


@compiled
def clamp_posture(command: Record, request: Record, params: Record) -> bool:
    """Set the trunk's height and pitch. Return whether either request was out of range."""
    limits = params.base_limits
    command.height = g.clamp(request.height, limits[3, 0], limits[3, 1])
    command.pitch = g.clamp(request.pitch, limits[4, 0], limits[4, 1])
    return command.height != request.height or command.pitch != request.pitch


@compiled
def clamp_velocity(command: Record, request: Record, params: Record) -> bool:
    """Set the base's speeds. Return whether any request was out of range."""
    limits = params.base_limits
    command.vx = g.clamp(request.vx, limits[0, 0], limits[0, 1])
    command.vy = g.clamp(request.vy, limits[1, 0], limits[1, 1])
    command.yaw_rate = g.clamp(request.yaw_rate, limits[2, 0], limits[2, 1])
    return command.vx != request.vx or command.vy != request.vy or command.yaw_rate != request.yaw_rate


@compiled
def rate_limit_commands(commands: Records, requests: Records, robot_params: Records, is_clamped: np.ndarray) -> None:
    """Move each command one control step toward its request, and set `is_clamped` where it was out of range."""
    params = robot_params[0]
    for env_index in range(len(commands)):
        command, request = commands[env_index], requests[env_index]
        is_clamped[env_index] = clamp_velocity(command, request, params) | clamp_posture(command, request, params)
        if params.arm.size:
            end, step = clamp_to_workspace(g.vec(request.position), params), request.hand_speed * DT
            is_clamped[env_index] |= g.norm(g.sub(end, g.vec(request.position))) > 1e-6
            move_goal_position(command, end, step, params)
            is_free = math.isnan(request.rpy[0])
            quat = (
                get_radial_orientation(g.vec(command.goal_pos), params) if is_free else g.from_rpy(*g.vec(request.rpy))
            )
            move_goal_orientation(command, quat, RADIANS_PER_METRE * step)
            g.copy_into(command.target_pos, command.goal_pos)
            g.copy_into(command.target_quat, command.goal_quat)


@compiled
def move_goal_position(command: Record, end: g.Vec, max_step: float, params: Record) -> None:
    """Move the goal at most `max_step` metres toward `end`, which is in the workspace.

    Like the paths of training, this one is linear in (l, p, y), which takes the hand around the body.
    """
    start = g.to_spherical(g.vec(command.goal_pos))
    displacement = g.sub(g.to_spherical(end), start)
    distance = g.norm((displacement[0], start[0] * displacement[1], start[0] * math.cos(start[1]) * displacement[2]))
    if distance > max_step:
        end = clamp_to_workspace(g.from_spherical(g.add(start, g.scale(displacement, max_step / distance))), params)
    g.copy_into(command.goal_pos, end)


@compiled
def move_goal_orientation(command: Record, end: g.Quat, max_step: float) -> None:
    """Rotate the goal at most `max_step` radians toward `end`."""
    start = g.quat(command.goal_quat)
    angle = g.norm(g.compute_rotation_error(start, end))
    g.copy_into(command.goal_quat, g.slerp(start, end, min(1.0, max_step / (angle + 1e-9))))
