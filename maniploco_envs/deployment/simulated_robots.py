"""Simulated robots that accept a real robot's commands, at a higher rate than their policies'."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.batched_env import BatchedEnv
from ..math import geometry as g
from ..math import poses
from ..registry import load_task_class
from ..robots.kinematics import allocate_jacobian, compute_tip_pose
from ..robots.legged import FOOT_COUNT
from ..robots.legged_params import get_goal_origin
from ..tasks.husky import actions, observations
from ..tasks.husky.options import CONTROL_RATE
from ..tasks.husky.params import ARM_JOINT_COUNT, FINGER_COUNT
from ..tasks.legged.sensors import CONTACT_FORCE_THRESHOLD
from .husky import HuskyCommand
from .odometry import integrate_twist
from .quadruped import JointCommand, build_halt_command

RATE = 100  # Hz
COMMAND_TIMEOUT = 0.5  # s, as on the real Husky


class SimulatedRobot:
    """Simulates the episode that the task's `reset(seed=seed)` starts, without termination."""

    def __init__(self, name: str, seed: int, **env_keywords: Any) -> None:
        class HighRateTask(load_task_class(name)):  # type: ignore[misc]
            def __init__(self, options: Any, num_envs: int) -> None:
                super().__init__(options, num_envs)
                self.scene: Any = replace(self.scene, control_rate=RATE)

        self.batch = batch = BatchedEnv(HighRateTask, 1, False, **env_keywords)
        batch.seed([seed])
        batch.reset(batch.all_env_ids)
        task: Any = batch.task
        self.task = task
        self.state = batch.buffers.state[0]
        self.robot_params = task.robot_params[0]
        self._target = batch.buffers.drive["target"][0]
        self.joint_names = [joint.name for joint in self.task.scene.robot.joints]
        self.steps, self._last_command_step = 0, -RATE

    @property
    def base(self) -> poses.Pose:
        return g.vec(self.state["base_pos"]), g.quat(self.state["base_quat"])

    @property
    def angular_velocity(self) -> g.Vec:
        """The base's angular velocity in its own frame, in rad/s."""
        return g.quat_rotate_inverse(self.base[1], g.vec(self.state["base_ang_vel"]))

    @property
    def _has_recent_command(self) -> bool:
        return self.steps - self._last_command_step < COMMAND_TIMEOUT * RATE

    def step(self) -> None:
        self.batch.physics.step()
        self.steps += 1


class SimulatedHusky(SimulatedRobot):
    def __init__(self, seed: int = 0, **env_keywords: Any) -> None:
        super().__init__("husky", seed, **env_keywords)
        self.sensors, self._speed = self.task.env_states["sensors"][0], self.task.scene.robot.get_joint_values("speed")
        angles = self.state["joint_pos"]
        self.command: Any = HuskyCommand(
            0.0, 0.0, angles[:ARM_JOINT_COUNT].copy(), angles[ARM_JOINT_COUNT : ARM_JOINT_COUNT + FINGER_COUNT].sum()
        )
        self._peak_forces = np.zeros_like(self.state["peak_contact_force"])
        self._outcome = {"is_success": False, "failed": False}
        self.wheel_pose, self.wheel_twist = self.base, (0.0, 0.0)
        """Wheel odometry, which does not measure skid: a pose, and the forward speed and yaw rate."""

    def apply_command(self, **fields: Any) -> None:
        """Take fields of a HuskyCommand. A field that is None keeps its last value."""
        self.command = self.command._replace(**{name: value for name, value in fields.items() if value is not None})
        if "speed" in fields:
            self._last_command_step = self.steps

    def step(self) -> None:
        command, angles, speeds = self.command, self.state["joint_pos"], self._target
        speeds[:ARM_JOINT_COUNT] = (command.arm - angles[:ARM_JOINT_COUNT]) * RATE
        actions.set_finger_speeds(speeds, command.gap, angles, self.robot_params)
        speed, yaw_rate = command[:2] if self._has_recent_command else (0.0, 0.0)
        actions.set_wheel_speeds(speeds, speed, yaw_rate, self.robot_params)
        speeds.clip(-self._speed, self._speed, out=speeds)
        super().step()
        rim_speeds = self.state["joint_vel"][ARM_JOINT_COUNT + FINGER_COUNT :] * self.robot_params["wheel_radius"]
        offsets = self.robot_params["wheel_y"]
        self.wheel_twist = float(rim_speeds.mean()), float(-rim_speeds @ offsets / (offsets @ offsets))
        self.wheel_pose = integrate_twist(self.wheel_pose, *self.wheel_twist, 1 / RATE)
        observations.read_sensors(self.sensors, self.task.observation_buffer[0], self.state)
        self._peak_forces = np.maximum(self._peak_forces, self.state["peak_contact_force"])
        if self.steps % (RATE // CONTROL_RATE) == 0:  # the task updates at its own rate
            self.state["peak_contact_force"], self._peak_forces = self._peak_forces, 0 * self._peak_forces
            self.task.update_state(self.batch.buffers)
            if not any(self._outcome.values()):
                self._outcome = {name: bool(self.task.signal_buffer[name][0]) for name in self._outcome}

    def get_ground_truth(self) -> dict[str, Any]:
        """Return the task's metrics, the forward speed and the outcome, which is latched once it is set."""
        metrics = {name: float(self.task.signal_buffer[name][0]) for name in self.task.metrics}
        return metrics | self._outcome | {"speed": float(self.sensors["base_speed"][0])}


class SimulatedQuadruped(SimulatedRobot):
    """With no command, its legs are damped, so it soon lies on the ground as a real one does at start-up."""

    def __init__(self, seed: int = 0, **env_keywords: Any) -> None:
        super().__init__("wholebody", seed, **env_keywords)
        self._kp, self._kd = (self.task.scene.robot.get_joint_values(name) for name in ("kp", "kd"))
        self._target[:] = self.state["joint_pos"]
        self.command = JointCommand(self._target.copy(), self._kp, self._kd)

    @property
    def contacts(self) -> list[float]:
        return [float(force > CONTACT_FORCE_THRESHOLD) for force in self.state["contact_force"][:FOOT_COUNT]]

    def apply_command(self, command: JointCommand) -> None:
        """Set the joint command. The engine's gains are fixed, so each joint must use those or damping alone."""
        if not (np.isclose(command.kp, self._kp) & np.isclose(command.kd, self._kd) | (command.kp == 0)).all():
            raise ValueError("the command's gains are not the simulated motors'; give the simulator the run's `gains`")
        self.command, self._last_command_step = command, self.steps

    def step(self) -> None:
        position, kp, kd = self.command
        if not self._has_recent_command:
            _, kp, kd = build_halt_command(self.task, position, self._kp, self._kd)
        # A target that trails its joint makes the motor's spring a damper, and is stable at any damping.
        tracking_fraction = 1 / np.maximum(1, (kd - self._kd) * RATE / self._kp)
        self._target[:] = np.where(
            kp > 0, position, self._target + tracking_fraction * (self.state["joint_pos"] - self._target)
        )
        super().step()

    def get_ground_truth(self) -> dict[str, Any]:
        """Return the base's position and speeds, and the hand's position in the goal frame."""
        pos, quat = self.base
        heading, floor_height = g.from_yaw(g.to_rpy(quat)[2]), self.batch.display.get_floor_height(0)
        hand = compute_tip_pose(self.robot_params["arm"], self.state["joint_pos"], allocate_jacobian())[0]
        hand = g.quat_rotate_inverse(
            heading, g.sub(g.rotate(quat, hand), get_goal_origin(self.robot_params, quat, pos[2] - floor_height))
        )
        speed = g.quat_rotate_inverse(heading, g.vec(self.state["base_lin_vel"]))[0]
        return {"base_pos": pos, "speed": speed, "yaw_rate": float(self.state["base_ang_vel"][2]), "hand_pos": hand}
