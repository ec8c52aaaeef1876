"""The signals that the jobs add to those of `tasks/legged/signals.py`."""

import math

import numpy as np

from ...core.fields import Signal
from ...math import geometry as g
from ...math.compiled import Records, compiled
from ...terrains.ground import get_ground_height
from ..legged.signals import get_goal_frame

SIGNALS = (
    Signal("is_success", "", "1 from the step of a success on"),
    Signal("progress", "", "from 0 to 1"),
    Signal("failed", "", "1 from the step of a failure or a fall on"),
    Signal("hand_distance", "m", "from the hand to the point that it must reach"),
    Signal("parking_distance", "m", "from the target to its ideal position ahead of the robot"),
    Signal("finger_gap", "m", "between the pads"),
)


@compiled
def begin_jobs(
    env_states: Records,
    signal_matrix: np.ndarray,
    hold_seconds: np.ndarray,
    previous_poses: np.ndarray,
    states: Records,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        env_states[env_index].has_external_command = True
        g.fill(signal_matrix[env_index], 0.0)
        hold_seconds[env_index] = 0.0
        for prop in range(previous_poses.shape[1]):
            g.copy_into(previous_poses[env_index, prop], states[env_index].prop_pose[prop])


@compiled
def read_props(
    poses: np.ndarray,
    forces: np.ndarray,
    out: Records,
    states: Records,
    finger_ids: np.ndarray,
    lever: float,
    env_ids: np.ndarray,
) -> None:
    """Copy the props' poses and the contact forces from `states`, and fill `finger_gap`."""
    for env_index in env_ids:
        state, travel = states[env_index], 0.0
        for prop in range(poses.shape[1]):
            g.copy_into(poses[env_index, prop], state.prop_pose[prop])
        g.copy_into(forces[env_index], state.contact_force)
        for joint in finger_ids:
            travel += state.joint_pos[joint]
        out[env_index].finger_gap = lever * travel


@compiled
def transform_to_goal_frame(
    out: np.ndarray, points: np.ndarray, legged_signals: Records, robot_params: Records, env_ids: np.ndarray
) -> None:
    """Both arrays are (num_envs, points, 4): positions and headings. `points` are in the world."""
    for env_index in env_ids:
        origin, yaw = get_goal_frame(legged_signals[env_index], robot_params[0])
        for index in range(points.shape[1]):
            point = points[env_index, index]
            position = g.quat_rotate_inverse(g.from_yaw(yaw), g.sub(g.vec(point), origin))
            g.copy_into(out[env_index, index], (*position, point[3] - yaw))


@compiled
def compute_distances(
    out: Records, points: np.ndarray, focus_index: int, standoff: float, legged_signals: Records, env_ids: np.ndarray
) -> None:
    """Fill `hand_distance` and `parking_distance` from `points` in the goal frame."""
    for env_index in env_ids:
        hand_pos = g.vec(legged_signals[env_index].hand_pos)
        out[env_index].hand_distance = g.norm(g.sub(g.vec(points[env_index, focus_index]), hand_pos))
        out[env_index].parking_distance = math.hypot(points[env_index, 0, 0] - standoff, points[env_index, 0, 1])


@compiled
def compute_clearances(
    clearances: np.ndarray, points: np.ndarray, env_states: Records, heights: np.ndarray, env_ids: np.ndarray
) -> None:
    for env_index in env_ids:
        x, y, z = g.vec(points[env_index])
        clearances[env_index] = z - get_ground_height(env_states[env_index].ground, heights, x, y)
