"""With `goal_frame="world"`, the hand's target is fixed in the world, and no base velocity is observed.

`follow_target` reads only the target's pose in the goal frame, so the same code runs on a real robot.
"""

import math
from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, compiled
from ...robots.legged_params import DT
from ...terrains.ground import get_smoothed_height
from . import command_filter
from .commands import GROUND_CLEARANCE, sample_goal_orientation
from .signals import get_goal_frame

REACH_FRACTION = 0.78  # of the workspace's largest length: the ideal distance of a target
DISTANCE_TOLERANCES = (0.04, 0.1)  # m from the ideal distance: to stop walking, and to start
BEARING_TOLERANCES = (0.25, 0.7)  # rad, likewise
MAX_GOAL_AZIMUTH = 0.8  # rad
APPROACH_VX = (-0.3, 0.8)  # m/s
GOAL_SPEED = 1.2  # m/s

WORLD_TARGET = np.dtype([("pos", "f8", 3), ("quat", "f8", 4)])


@compiled
def compute_standoff(z: float, params: Record) -> float:
    """Return the ideal horizontal distance of a target whose height in the goal frame is `z`."""
    length = REACH_FRACTION * params.workspace[0, 1]
    standoff = max(math.sqrt(max(length * length - z * z, 0.0)), length / 2)
    return max(standoff, params.body_box[1, 0] + DISTANCE_TOLERANCES[1]) if z < params.body_box[1, 2] else standoff


@compiled
def sample_target(
    target: Record, signals: Record, ground: Record, heights: np.ndarray, params: Record, ranges: Record, rng_state: Any
) -> None:
    """Sample a pose in any direction from the robot. The hand can take it when the robot faces that direction."""
    origin, bearing = get_goal_frame(signals, params)[0], random.sample_symmetric(rng_state, math.pi)
    x, y, _ = g.add(origin, g.from_spherical((random.sample_range(rng_state, ranges.distance), 0.0, bearing)))
    z = max(random.sample_range(rng_state, ranges.z), GROUND_CLEARANCE - params.goal_height)
    quat = sample_goal_orientation(g.to_spherical((compute_standoff(z, params), 0.0, z)), params, ranges, rng_state)[1]
    g.copy_into(target.pos, (x, y, get_smoothed_height(ground, heights, x, y) + params.goal_height + z))
    g.copy_into(target.quat, g.multiply(g.from_yaw(bearing), quat))


@compiled
def locate_target(command: Record, pos: g.Vec, quat: g.Quat, origin: g.Vec, yaw: float) -> None:
    """Set the command's target from its pose in the world, given the goal frame's `origin` and `yaw` there."""
    rotation = g.from_yaw(-yaw)
    g.copy_into(command.target_pos, g.rotate(rotation, g.sub(pos, origin)))
    g.copy_into(command.target_quat, g.multiply(rotation, quat))


@compiled
def follow_target(command: Record, params: Record) -> None:
    """Move the command's goal toward the pose within reach that is nearest to its target.

    It also sets the velocity that would bring the target within reach. The policy does not observe that velocity:
    it runs the gait clock, and in training it shapes the reward.
    """
    x, y, z = g.vec(command.target_pos)
    standoff, bearing = compute_standoff(z, params), math.atan2(y, x)
    excess = math.hypot(x, y) - standoff
    index = 0 if command.vx != 0 or command.yaw_rate != 0 else 1
    command.vx = command.vy = command.yaw_rate = 0.0
    if abs(excess) > DISTANCE_TOLERANCES[index] or abs(bearing) > BEARING_TOLERANCES[index]:
        command.vx = g.clamp(2.5 * excess, APPROACH_VX[0], APPROACH_VX[1]) * max(0.0, math.cos(bearing))
        command.yaw_rate = g.clamp(2.5 * bearing, -1.0, 1.0)
    distance = standoff + g.clamp(excess, -DISTANCE_TOLERANCES[1], DISTANCE_TOLERANCES[1])
    azimuth = g.clamp(bearing, -MAX_GOAL_AZIMUTH, MAX_GOAL_AZIMUTH)
    goal = command_filter.clamp_to_workspace((distance * math.cos(azimuth), distance * math.sin(azimuth), z), params)
    command_filter.move_goal_position(command, goal, GOAL_SPEED * DT, params)
    quat = g.multiply(g.from_yaw(azimuth - bearing), g.quat(command.target_quat))
    command_filter.move_goal_orientation(command, quat, command_filter.RADIANS_PER_METRE * GOAL_SPEED * DT)
