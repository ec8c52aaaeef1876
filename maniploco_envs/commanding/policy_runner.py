"""Runs a tracking policy under external commands, on the observations of any legged task."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .. import validation
from ..core.fields import PRIVILEGED, as_matrix, build_record_dtype, find_columns, get_bounds
from ..math import geometry as g
from ..math.compiled import Record, Records, compiled
from ..robots.kinematics import allocate_jacobian, compute_tip_pose
from ..robots.legged_params import BASE_COMMANDS, get_layout
from ..tasks.legged import command_filter, observations
from ..tasks.legged.actions import build_action_groups, decode_action, encode_arm_rate, update_targets
from ..tasks.legged.commands import COMMAND, get_radial_orientation
from ..tasks.legged.onboard import build_onboard_dtype, reset_onboard_state, update_onboard_state
from ..tasks.legged.ranges import OPTIONAL_COMMANDS
from ..tasks.legged.sensors import build_sensor_dtype
from ..tasks.legged.world_goal import follow_target
from .policy_description import describe_policy

HAND_SPEED = 0.8  # m/s
HAND_COMMANDS = ("position", "rpy")


def as_records(matrix: np.ndarray, dtype: np.dtype) -> Records:
    """Return the rows of a batched observation as records. It is the inverse of `as_matrix`."""
    return np.ascontiguousarray(matrix, np.float32).view(dtype)[:, 0]


class LowLevelPolicyRunner:
    """Runs the policy for `num_envs` robots.

    Each control step calls `update_commands`, `update_observation`, then `compute_action`.

    It reads only the sensor fields of an observation, and recomputes the others for its own commands. So the policy and
    the environment may differ in `controller` and `arm_action`.
    """

    BUFFER_NAMES = ("requests", "commands", "clamped", "_robot_states", "_observation_buffer", "_is_first_step")
    """The arrays that a step modifies. An exported script holds them in its state."""

    def __init__(self, policy: Any, robot_params: Records, num_envs: int) -> None:
        action_space = getattr(getattr(policy, "packing", None), "space", getattr(policy, "action_space", None))
        if not hasattr(policy, "predict") or isinstance(action_space, spaces.Box):
            raise ValueError(
                f"commands need a policy with Dict spaces; pass maniploco_agents.load(...), not {policy!r}"
            )
        self.layout = layout = get_layout(robot_params[0])
        self._action_widths = widths = {group.name: group.width for group in build_action_groups(layout)}
        if action_space is not None and {name: each.shape for name, each in action_space.items()} != {
            name: (width,) for name, width in widths.items()
        }:
            raise ValueError(
                f"commands need a tracking policy for this robot's actions {widths}, such as 'wholebody' for the Go1, "
                f"not one for {action_space}"
            )
        self.predict = getattr(policy, "predict_unnormalized", policy.predict)  # UnifiedPPO under VecNormalize
        self._policy_state = None
        self._env_params = robot_params
        self._policy_params, optional_keys = describe_policy(policy, robot_params)
        params = self._policy_params[0]
        controller = "residual" if params["is_residual"] else "observe" if params["has_controller"] else "none"
        self.has_world_goal = bool(params["has_world_goal"])
        self.base_limits = {
            name: limits
            for name, limits in zip(BASE_COMMANDS, params["base_limits"].tolist(), strict=True)
            if f"{name}_command" in optional_keys or not (name in OPTIONAL_COMMANDS or self.has_world_goal)
        }
        """(low, high) of each of the base's commands that the policy follows."""
        groups = observations.build_groups(layout)
        fields = [field for group in groups.values() for field in group]
        self._state_dtype = build_record_dtype(groups["state"])
        self._input_columns = {
            key: find_columns(build_record_dtype(fields), group)
            for key, group in observations.select_groups(groups, controller, optional_keys).items()
            if key != PRIVILEGED
        }
        self.requests, self.commands = np.zeros(num_envs, command_filter.REQUEST), np.zeros(num_envs, COMMAND)
        """The requested commands, and their clamped, rate-limited form that the policy observes."""
        self.workspace = robot_params[0]["workspace"]
        """(3, 2): the ranges of the goal's length, elevation and azimuth."""
        self.clamped = np.zeros(num_envs, bool)
        self._robot_states = np.zeros(
            num_envs, [("sensors", build_sensor_dtype(layout)), ("onboard_state", build_onboard_dtype(layout))]
        )
        self._observation_buffer = np.zeros(num_envs, build_record_dtype(fields))
        self._bounds, self._is_first_step = get_bounds(fields), np.ones(num_envs, bool)
        self._inputs: dict[str, np.ndarray] = {}

    def request(self, **values: Any) -> None:
        """Set fields of `requests`, for all robots or with one row each. `rpy=None` frees the hand's orientation."""
        requests = self.requests.copy()
        for name, value in values.items():
            validation.check_choice("command", name, command_filter.REQUEST.names or ())
            if name in HAND_COMMANDS and not self.layout.arm_joint_count:
                raise ValueError(f"the command {name!r} is for the hand, and this robot has no arm")
            shape, is_free = requests[name].shape, name == "rpy" and value is None
            array = np.full(shape, np.nan) if is_free else np.asarray(value)
            if array.dtype.kind not in "fiub" or array.shape not in (shape, shape[1:]):
                raise ValueError(f"the command {name!r} must be {np.prod(shape[1:], dtype=int)} numbers, not {value!r}")
            if not is_free and not (np.abs(array) < 1e6).all():
                raise ValueError(f"the command {name!r} must be finite and below 1e6 in magnitude, not {value!r}")
            if name in BASE_COMMANDS and name not in self.base_limits and (name == "height" or array.any()):
                cause = (
                    "is given only the hand's goal"
                    if self.has_world_goal
                    else f"was trained with no {name} in commands"
                )
                raise ValueError(f"the command {name!r} cannot be followed: this policy {cause}")
            requests[name] = array
        if (requests["hand_speed"] <= 0).any():
            raise ValueError("the command 'hand_speed' must be above 0")
        self.requests[:] = requests

    def require_velocity_commands(self, user: str) -> None:
        if self.has_world_goal:
            raise ValueError(f"{user} commands the base's speed, and a policy with goal_frame='world' takes none")

    def update_commands(self) -> None:
        """Move `commands` one step toward `requests`, and set `clamped`."""
        update = _follow_targets if self.has_world_goal else command_filter.rate_limit_commands
        update(self.commands, self.requests, self._policy_params, self.clamped)

    def update_observation(
        self, observation: Mapping[str, np.ndarray], is_first_step: np.ndarray, has_stepped: bool = True
    ) -> None:
        """Compute the policy's inputs from the environment's batched `observation`.

        Args:
            is_first_step: A (num_envs,) mask of new episodes, whose requests are reset to hold the current pose.
            has_stepped: Whether the other environments have stepped since the last call.
        """
        states = as_records(observation["state"], self._state_dtype)
        _write_observations(
            self._observation_buffer,
            self._robot_states,
            self.commands,
            self.requests,
            states,
            self._policy_params,
            is_first_step,
            has_stepped,
        )
        self._is_first_step |= is_first_step
        observation_buffer = as_matrix(self._observation_buffer).clip(-self._bounds, self._bounds)
        policy_inputs = {key: observation_buffer[:, columns] for key, columns in self._input_columns.items()}
        self._inputs = dict(observation) | policy_inputs
        self._env_controller_action = observation.get(observations.CONTROLLER_ACTION, 0.0)

    def compute_action(self, has_gripper: bool) -> dict[str, np.ndarray]:
        """Return the batched environment action. It has the key "gripper" if `has_gripper`."""
        action, self._policy_state = self.predict(self._inputs, self._policy_state, self._is_first_step, True)
        self._is_first_step = np.zeros_like(self._is_first_step)
        packed = np.concatenate([action[name] for name in self._action_widths], axis=1, dtype=np.float64)
        _convert_actions(packed, self._robot_states, self._policy_params, self._env_params)
        packed = (packed - self._env_controller_action).clip(-1, 1).astype(np.float32)
        groups = dict(zip(("arm", "legs"), np.hsplit(packed, [self.layout.arm_joint_count]), strict=True))
        action = {name: groups[name] for name in self._action_widths}
        return action | {"gripper": (self.requests["gripper"] > 0.5).astype(np.int64)} if has_gripper else action


@compiled
def _follow_targets(commands: Records, requests: Records, robot_params: Records, is_clamped: np.ndarray) -> None:
    """As `rate_limit_commands`, for a policy that walks to a target at any distance."""
    params = robot_params[0]
    for env_index in range(len(commands)):
        command, request = commands[env_index], requests[env_index]
        is_clamped[env_index] = command_filter.clamp_posture(command, request, params)
        position = g.vec(request.position)
        is_free = math.isnan(request.rpy[0])
        quat = get_radial_orientation(position, params) if is_free else g.from_rpy(*g.vec(request.rpy))
        g.copy_into(command.target_pos, position)
        g.copy_into(command.target_quat, quat)
        follow_target(command, params)


@compiled
def _convert_actions(actions: np.ndarray, robot_states: Records, policy_params: Records, env_params: Records) -> None:
    """Decode the policy's actions in place, and encode them for the environment's `arm_action`."""
    for env_index in range(len(robot_states)):
        onboard_state = robot_states[env_index].onboard_state
        for joint in range(actions.shape[1]):
            value = decode_action(g.clamp(actions[env_index, joint], -1.0, 1.0), onboard_state, joint, policy_params[0])
            actions[env_index, joint] = (
                encode_arm_rate(value, onboard_state.target, joint, env_params[0])
                if joint < env_params[0].arm.size
                else value
            )


@compiled
def _write_observations(
    observation_buffer: Records,
    robot_states: Records,
    commands: Records,
    requests: Records,
    states: Records,
    policy_params: Records,
    is_first_step: np.ndarray,
    has_stepped: bool,
) -> None:
    robot_params = policy_params[0]
    for env_index in range(len(robot_states)):
        if not (is_first_step[env_index] or has_stepped):
            continue
        sensors = robot_states[env_index].sensors
        onboard_state = robot_states[env_index].onboard_state
        state = states[env_index]
        g.copy_into(sensors.tilt, state.tilt)
        g.copy_into(sensors.angular_velocity, state.angular_velocity)
        g.copy_into(sensors.joint_vel, state.joint_vel)
        g.copy_into(sensors.foot_contact, state.foot_contact)
        for joint in range(len(robot_params.default)):
            sensors.joint_pos[joint] = state.joint_pos[joint] + robot_params.default[joint]
        if is_first_step[env_index]:
            _initialize_command(commands[env_index], requests[env_index], sensors, state, robot_params)
            reset_onboard_state(onboard_state, sensors, commands[env_index], robot_params)
        else:
            g.copy_into(onboard_state.action, state.last_action)
            update_targets(onboard_state, robot_params)
        update_onboard_state(onboard_state, sensors, commands[env_index], robot_params)
        observations.write_observation(
            observation_buffer[env_index], onboard_state, sensors, commands[env_index], robot_params
        )


@compiled
def _initialize_command(command: Record, request: Record, sensors: Record, state: Record, robot_params: Record) -> None:
    """Set `command` and `request` to zero base velocity and the current hand pose."""
    tilt = g.from_rpy(sensors.tilt[0], sensors.tilt[1], 0.0)
    quat = g.multiply(tilt, compute_tip_pose(robot_params.arm, sensors.joint_pos, allocate_jacobian())[1])
    command.goal_pos.fill(0.0)
    g.copy_into(command.goal_pos, state.goal_pos)  # an episode's goal starts on the hand
    g.copy_into(command.goal_quat, quat)
    g.copy_into(request.position, command.goal_pos)
    g.copy_into(request.rpy, g.to_rpy(quat))
    g.copy_into(command.target_pos, command.goal_pos)
    g.copy_into(command.target_quat, quat)
    command.vx = command.vy = command.yaw_rate = request.vx = request.vy = request.yaw_rate = 0.0
    request.height, request.pitch = robot_params.standing_height, 0.0
    command_filter.clamp_posture(command, request, robot_params)
    request.height, request.pitch = command.height, command.pitch
    request.gripper, request.hand_speed = 1.0, HAND_SPEED
