"""Relates a trajectory to the simulated robot: start pose, workspace and tracking errors."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..math import geometry as g
from ..math import poses
from ..robots.legged_params import BASE_COMMANDS
from ..tasks.legged.command_filter import clamp_to_workspace
from .demonstrations import Command, interpolate_commands
from .trajectory_file import CHANNEL_COLUMNS, Trajectory
from .wrappers import Commanded

MAX_WORKSPACE_DISTANCE = 0.1  # m


class RobotState(NamedTuple):
    """The simulator's true values. The hand's are in the frame of the commands."""

    hand_position: np.ndarray
    hand_quat: g.Quat
    vx: float
    vy: float
    yaw_rate: float


def _get_batch(env: Commanded) -> Any:
    return env.get_wrapper_attr("batch")


def get_robot_state(env: Commanded) -> RobotState:
    signals = _get_batch(env).task.signal_buffer[0]
    origin, yaw = env.command_frame()
    position, quat = poses.compose(
        poses.invert((origin, g.from_yaw(yaw))), (g.vec(signals["ee_pos"]), g.quat(signals["ee_quat"]))
    )
    return RobotState(
        hand_position=np.array(position),
        hand_quat=quat,
        vx=float(signals["base_lin_vel_h"][0]),
        vy=float(signals["base_lin_vel_h"][1]),
        yaw_rate=float(signals["angular_velocity"][2]),
    )


def rebase_trajectory(trajectory: Trajectory, position: np.ndarray, quat: g.Quat) -> Trajectory:
    """Return `trajectory` with its first row at the given pose. Displacements and rotations keep their axes."""
    positions, orientations = trajectory.positions, trajectory.orientations
    if orientations is not None:
        orientations = orientations * orientations[0].inv() * Rotation.from_quat(quat, scalar_first=True)
    return trajectory._replace(positions=positions - positions[0] + position, orientations=orientations)


def prepare_replay(trajectory: Trajectory, is_relative: bool, env: Commanded) -> list[Command]:
    """Return the commands for `env`, which has just been reset. Reject a path that is entirely out of reach."""
    for name, values in trajectory.channels.items():
        if name in BASE_COMMANDS and name not in env.policy_runner.base_limits and (name == "height" or values.any()):
            raise ValueError(f"column {CHANNEL_COLUMNS[name]}: this policy does not follow the command {name!r}")
    if is_relative:
        state = get_robot_state(env)
        return interpolate_commands(rebase_trajectory(trajectory, state.hand_position, state.hand_quat))
    commands = interpolate_commands(trajectory)
    if env.policy_runner.has_world_goal:
        return commands
    robot_params = _get_batch(env).task.robot_params[0]
    positions = (g.vec(command["position"]) for command in commands)
    distance, position = min((math.dist(each, clamp_to_workspace(each, robot_params)), each) for each in positions)
    if distance > MAX_WORKSPACE_DISTANCE:
        raise ValueError(
            f"columns x, y, z: the whole path is out of reach; its nearest point, ({position[0]:g}, {position[1]:g}, "
            f"{position[2]:g}), is {distance:.2f} m outside the workspace. Use --relative for a path recorded with "
            "another origin, or name the columns x_mm, y_mm, z_mm for millimetres"
        )
    return commands


def compute_tracking_errors(env: Commanded, command: Command) -> dict[str, float]:
    """Return the errors against `command` itself. Those in `info` are against its clamped, rate-limited form."""
    state = get_robot_state(env)
    errors = {"ee_position_error": math.dist(state.hand_position, command["position"])}
    for name in {"vx", "vy", "yaw_rate"} & command.keys() & env.policy_runner.base_limits.keys():
        errors[f"{name}_error"] = abs(getattr(state, name) - command[name])
    if command["rpy"] is not None:
        errors["ee_orientation_error"] = g.norm(g.compute_rotation_error(state.hand_quat, g.from_rpy(*command["rpy"])))
    return errors
