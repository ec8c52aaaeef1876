"""The commands in a job's observation: approach the target, and reach toward the focus."""

import math

import numpy as np

from ...math import geometry as g
from ...math.compiled import Records, compiled
from ..legged.command_filter import rate_limit_commands

DISTANCE_TOLERANCE = 0.04  # m
BEARING_TOLERANCE = 0.1  # rad
MAX_HAND_DISTANCE = 0.5  # m, horizontally
CARRY_HEIGHT = 0.2  # m in the goal frame, while the focus is far
HAND_SPEED = 0.4  # m/s


@compiled
def compute_approach_velocity(x: float, y: float, standoff: float) -> tuple[float, float]:
    """Return a forward speed and a yaw rate that bring (x, y) to `standoff` straight ahead; zeros once it is there."""
    distance_error, bearing = math.hypot(x, y) - standoff, math.atan2(y, x)
    if abs(distance_error) < DISTANCE_TOLERANCE and abs(bearing) < BEARING_TOLERANCE:
        return 0.0, 0.0
    return g.clamp(2 * distance_error, -0.25, 0.7) * max(0.0, math.cos(bearing)), g.clamp(2.5 * bearing, -1.0, 1.0)


@compiled
def compute_approach_commands(
    requests: Records, points: np.ndarray, focus_index: int, standoff: float, clearance: float, env_ids: np.ndarray
) -> None:
    """Fill `requests` from `points` (num_envs, points, 4): positions and headings in the goal frame."""
    for env_index in env_ids:
        request, target, focus = requests[env_index], points[env_index, 0], points[env_index, focus_index]
        is_known = focus[0] != 0 or focus[1] != 0  # a camera reports zeros until its first detection
        request.vx, request.yaw_rate = compute_approach_velocity(
            target[0] if is_known else standoff, target[1], standoff
        )
        x = (focus[0] if is_known else standoff) - clearance * math.cos(focus[3])
        y = focus[1] - clearance * math.sin(focus[3])
        scale = min(1.0, MAX_HAND_DISTANCE / max(math.hypot(x, y), 1e-6))
        g.copy_into(request.position, (x * scale, y * scale, focus[2] + (1 - scale) * (CARRY_HEIGHT - focus[2])))
        request.rpy[0] = math.nan
        request.hand_speed = HAND_SPEED


@compiled
def follow_requests(
    commands: Records, requests: Records, robot_params: Records, is_clamped: np.ndarray, env_ids: np.ndarray
) -> None:
    for start in env_ids:
        rate_limit_commands(
            commands[start : start + 1], requests[start : start + 1], robot_params, is_clamped[start : start + 1]
        )
