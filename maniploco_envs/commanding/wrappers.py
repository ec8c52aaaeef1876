"""Wrappers whose actions are commands: in physical units for users and scripts, or in one Box for RL."""

from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from .. import validation
from ..adapters.wrappers import require_arrays
from ..core.fields import build_record_dtype, get_bounds
from ..core.spaces import check_array
from ..math import geometry as g
from ..robots.legged_params import DT
from ..tasks.jobs.job import Job
from ..tasks.legged import command_filter
from ..tasks.legged.task import LeggedTask
from .policy_runner import HAND_COMMANDS, LowLevelPolicyRunner

DEFAULT_REPEAT = 5
HAND_SPEED = 0.5  # m/s at an action of 1
HAND_ANGULAR_SPEED = 1.5  # rad/s at an action of 1
RPY_LIMITS = np.array([0.8, 1.4, 1.9])


class _PolicyAdapter:
    """Connects a `LowLevelPolicyRunner` to a legged environment, single or vector."""

    def __init__(self, env: Any, policy: Any) -> None:
        batch: Any = getattr(env.unwrapped, "batch", None)
        if batch is None or batch.flat or not isinstance(batch.task, LeggedTask):
            raise ValueError("commands need a legged environment, by its Dict id")
        self.task: Any = batch.task
        self.is_job = isinstance(batch.task, Job)
        self.policy_runner = LowLevelPolicyRunner(policy, batch.task.robot_params, batch.num_envs)
        self.empty_mask = np.zeros(batch.num_envs, bool)
        self._has_reset = False

    def reset_envs(self, observation: Mapping[str, np.ndarray], is_first_step: np.ndarray) -> None:
        self.policy_runner.update_observation(observation, is_first_step, has_stepped=False)
        self._has_reset = True

    def reset_single(self, observation: Mapping[str, np.ndarray]) -> None:
        self.reset_envs({key: values[None] for key, values in observation.items()}, np.ones(1, bool))

    def compute_action(self) -> dict[str, np.ndarray]:
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        action = self.policy_runner.compute_action(has_gripper=self.is_job)
        self.policy_runner.update_commands()
        if not self.is_job:  # a job's reward does not depend on commands
            self.task.set_commands(self.policy_runner.commands)
        return action

    def step_single(self, env: gym.Env) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = env.step(
            {key: values[0] for key, values in self.compute_action().items()}
        )
        self.policy_runner.update_observation(
            {key: values[None] for key, values in observation.items()}, self.empty_mask
        )
        is_clamped = bool(self.policy_runner.clamped[0])
        return observation, float(reward), terminated, truncated, info | {"clamped": is_clamped}


class Commanded(gym.Wrapper):
    """An action is a dict of any of `position`, `rpy`, `vx`, `yaw_rate`, `gripper` and `hand_speed`, in SI units.

    A policy that was trained with them also takes `vy`, `height` and `pitch`. Each keeps its value until it is given
    again. `frame` is that of `position` and `rpy`: "goal", "world", or "start" for the goal frame as it was at the
    reset. The default is "goal", and "start" for a policy with `goal_frame="world"`.
    """

    def __init__(self, env: gym.Env, policy: Any, frame: str | None = None) -> None:
        super().__init__(env)
        self._adapter = _PolicyAdapter(env, policy)
        self.policy_runner = self._adapter.policy_runner
        frame = ("start" if self.policy_runner.has_world_goal else "goal") if frame is None else frame
        self._frame = validation.check_choice("frame", frame, ("goal", "world", "start"))
        commands: dict[str, spaces.Space] = {
            name: spaces.Box(low, high, ()) for name, (low, high) in self.policy_runner.base_limits.items()
        }
        if self.policy_runner.layout.arm_joint_count:
            commands |= {"position": spaces.Box(-10, 10, (3,)), "rpy": spaces.Box(-np.pi, np.pi, (3,))}
            commands["gripper"] = spaces.Discrete(2)
        self.action_space = spaces.Dict(commands)
        self._start_frame: tuple[g.Vec, float] | None = None
        self.fixed_targets: dict[str, np.ndarray] = {}
        """The `position` and `rpy` that stay fixed in `command_frame`, unless that is the goal frame."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._adapter.reset_single(observation)
        self._start_frame, self.fixed_targets = self.goal_frame(), {}
        if (
            self.policy_runner.has_world_goal and self._frame != "goal"
        ):  # or the robot would chase a target that moves with it
            request = self.policy_runner.requests[0]
            self.fixed_targets = _change_frame(request, HAND_COMMANDS, self._start_frame, self.command_frame())
        return observation, info | {"clamped": False}

    def goal_frame(self) -> tuple[g.Vec, float]:
        """Return the goal frame's origin and yaw in the world frame."""
        return self._adapter.task.get_goal_frame(0)

    def command_frame(self) -> tuple[g.Vec, float]:
        """Return the origin and the yaw, in the world frame, of the frame of `position` and `rpy`."""
        if self._frame == "world":
            return g.ZERO, 0.0
        return self._start_frame if self._frame == "start" and self._start_frame else self.goal_frame()

    def step(self, action: Mapping[str, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, Mapping):
            raise ValueError(f"a command must be a dict, not {type(action).__name__}")
        self.policy_runner.request(**action)
        if self._frame != "goal" and self._start_frame:
            request = self.policy_runner.requests[0]
            targets = self.fixed_targets
            targets |= {name: request[name].copy() for name in HAND_COMMANDS if name in action}
            for name, value in _change_frame(targets, targets, self.command_frame(), self.goal_frame()).items():
                request[name] = value
        return self._adapter.step_single(self.env)


def _change_frame(
    values: Any, names: Collection[str], source: tuple[g.Vec, float], destination: tuple[g.Vec, float]
) -> dict[str, np.ndarray]:
    """Return `position` and `rpy` of `values`, if they are among `names`, in the level frame `destination`."""
    changed = {}
    if "position" in names:
        position = g.add(source[0], g.rotate(g.from_yaw(source[1]), g.vec(values["position"])))
        changed["position"] = np.array(
            g.quat_rotate_inverse(g.from_yaw(destination[1]), g.sub(position, destination[0]))
        )
    if "rpy" in names:
        changed["rpy"] = np.add(values["rpy"], (0.0, 0.0, source[1] - destination[1]))
    return changed


class _BoxConverter:
    """Converts a high-level agent's Box actions to requests, and builds its Box observations."""

    def __init__(self, adapter: _PolicyAdapter, repeat: int) -> None:
        if not adapter.is_job:
            raise ValueError("a high-level agent needs a job to do, such as maniploco/LeggedPress-v0")
        adapter.policy_runner.require_velocity_commands("a high-level agent")
        self._adapter, self.repeat = adapter, validation.check_integer("repeat", repeat, 1, 1000)
        self.action_space = spaces.Box(-1, 1, (9,))
        self._work_dtype = build_record_dtype(adapter.task.groups["work"])
        work = get_bounds(adapter.task.groups["work"])[1:]  # without `elapsed`, which is irrelevant
        high = np.concatenate([work, [55] * 3, [2] * 3, [4] * 3, [1] * 3], dtype=np.float32)
        self.observation_space = spaces.Box(-high, high)

    def apply_action(self, actions: np.ndarray) -> None:
        if np.isnan(actions).any():
            raise ValueError("the action holds NaN")
        actions, seconds = actions.clip(-1, 1), self.repeat * DT
        requests, commands = self._adapter.policy_runner.requests, self._adapter.policy_runner.commands
        requests["vx"] = actions[:, 0] * np.where(actions[:, 0] > 0, command_filter.VX[1], -command_filter.VX[0])
        requests["yaw_rate"], requests["gripper"] = actions[:, 1], actions[:, 8] > 0
        requests["position"] = commands["goal_pos"] + HAND_SPEED * seconds * actions[:, 2:5]
        requests["rpy"] = (requests["rpy"] + HAND_ANGULAR_SPEED * seconds * actions[:, 5:8]).clip(
            -RPY_LIMITS, RPY_LIMITS
        )
        requests["hand_speed"] = np.maximum(
            HAND_SPEED * np.linalg.norm(actions[:, 2:5], axis=1), HAND_ANGULAR_SPEED / command_filter.RADIANS_PER_METRE
        )

    def build_observation(self, work: np.ndarray, env_ids: Any = slice(None)) -> np.ndarray:
        task, requests = self._adapter.task, self._adapter.policy_runner.requests[env_ids]
        fields = work.view(self._work_dtype)[..., 0]
        focus_offset = np.tanh(5 * (fields[task.focus] - fields["hand_pos"]))  # precise when near, bounded when far
        scalar_requests = np.stack([requests["vx"], requests["yaw_rate"], requests["gripper"]], axis=-1)
        goal = self._adapter.policy_runner.commands["goal_pos"][env_ids]
        return np.concatenate(
            [work[..., 1:], focus_offset, goal, requests["rpy"], scalar_requests], axis=-1, dtype=np.float32
        )


class CommandAction(gym.Wrapper):
    """A (9,) Box action: vx, yaw rate, hand velocity (x, y, z), hand rates (roll, pitch, yaw) and gripper.

    Each component is in [-1, 1]. Each action lasts `repeat` control steps.
    """

    def __init__(self, env: gym.Env, policy: Any, repeat: int = DEFAULT_REPEAT) -> None:
        super().__init__(env)
        self._adapter = _PolicyAdapter(env, policy)
        self._converter = converter = _BoxConverter(self._adapter, repeat)
        self.action_space, self.observation_space = converter.action_space, converter.observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._adapter.reset_single(observation)
        return self._converter.build_observation(observation["work"], 0), info

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._converter.apply_action(check_array(action, (9,), "the action")[None])
        total_reward = 0.0
        for _ in range(self._converter.repeat):
            observation, reward, terminated, truncated, info = self._adapter.step_single(self.env)
            total_reward += reward
            if terminated or truncated:
                break
        return self._converter.build_observation(observation["work"], 0), total_reward, terminated, truncated, info


class CommandVectorAction(VectorWrapper):
    """CommandAction for `gym.make_vec`, in any autoreset mode."""

    def __init__(self, env: VectorEnv, policy: Any, repeat: int = DEFAULT_REPEAT) -> None:
        super().__init__(require_arrays(env))
        self._adapter = _PolicyAdapter(env, policy)
        self._converter = converter = _BoxConverter(self._adapter, repeat)
        self.single_action_space, self.single_observation_space = converter.action_space, converter.observation_space
        self.action_space = batch_space(converter.action_space, env.num_envs)
        self.observation_space = batch_space(converter.observation_space, env.num_envs)
        self._has_ended = self._adapter.empty_mask

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        is_first_step = np.asarray((options or {}).get("reset_mask", ~self._adapter.empty_mask), bool)
        self._adapter.reset_envs(observation, is_first_step)
        self._has_ended = self._has_ended & ~is_first_step
        return self._converter.build_observation(observation["work"]), info

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        adapter, policy_runner = self._adapter, self._adapter.policy_runner
        envs: Any = self.env.unwrapped
        if envs.autoreset_mode is AutoresetMode.DISABLED and self._has_ended.any():
            ended_ids = np.flatnonzero(self._has_ended).tolist()
            raise ResetNeeded(f"the environments {ended_ids} have ended; reset them with a reset_mask")
        self._converter.apply_action(check_array(actions, (self.num_envs, 9), "the action"))
        total_reward = np.zeros(self.num_envs)
        last_commands, last_clamped = policy_runner.commands.copy(), policy_runner.clamped.copy()
        for repetition in range(1, self._converter.repeat + 1):
            action, is_running = adapter.compute_action(), ~envs.is_paused
            last_commands[is_running] = policy_runner.commands[is_running]
            last_clamped[is_running] = policy_runner.clamped[is_running]
            envs.defers_episode_ends = repetition < self._converter.repeat
            try:
                observation, reward, terminated, truncated, info = self.env.step(action)
            finally:
                envs.defers_episode_ends = False
            total_reward += reward * ~(envs.is_paused | self._has_ended)
            if repetition < self._converter.repeat:
                policy_runner.update_observation(observation, adapter.empty_mask)
        policy_runner.commands[:] = last_commands
        for env_index in np.flatnonzero(info.get("_final_obs", False)):
            info["final_obs"][env_index] = self._converter.build_observation(
                info["final_obs"][env_index]["work"], env_index
            )
        is_first_step = envs.episode_steps == 0
        policy_runner.update_observation(observation, is_first_step)
        self._has_ended = (terminated | truncated) & ~is_first_step
        if "final_info" in info:
            info["final_info"] |= {"clamped": last_clamped & is_first_step, "_clamped": is_first_step}
        info |= {"clamped": last_clamped & ~is_first_step, "_clamped": ~adapter.empty_mask}
        return self._converter.build_observation(observation["work"]), total_reward, terminated, truncated, info
