"""Stands the quadruped up and runs its policy. A stop damps the legs, while the arm holds its position."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..math import geometry as g
from ..math import poses
from ..robots.kinematics import allocate_jacobian, compute_tip_pose
from ..robots.legged import FOOT_COUNT
from ..robots.legged_params import CONTROL_RATE, get_goal_origin
from ..tasks.legged import actions, command_filter, observations, world_goal
from ..tasks.legged.commands import COMMAND
from ..tasks.legged.onboard import build_onboard_dtype, reset_onboard_state, update_onboard_state
from ..tasks.legged.sensors import build_sensor_dtype
from .controller import RAMPING, RUNNING, Controller, ControllerConfig
from .foot_contact import FootContactMonitor
from .metadata import get_command_ranges
from .policy import ExportedPolicy
from .stand_up import MAX_STANCE_ERROR, MIN_RAMP_SECONDS, StandUpRamp, raise_feet

SETTLE_SECONDS = 0.5  # between the ramp and the first action
DAMPING = 5.0  # N·m·s/rad on the Go1
MAX_TILT = 1.0  # rad
TWIST_TIMEOUT = 0.5  # s
SPEED_COMMANDS = ("vx", "vy", "yaw_rate")
ODOMETRY = "the odometry"
GOAL_SPEED = 0.4  # m/s, for a policy trained on goal paths of 1 s or less
GOAL_ANGULAR_SPEED = 1.0  # rad/s, likewise


class JointCommand(NamedTuple):
    """Each joint's motor gives the torque kp · (position - angle) - kd · speed."""

    position: np.ndarray
    kp: np.ndarray
    kd: np.ndarray


def build_halt_command(task: Any, position: np.ndarray, kp: np.ndarray, kd: np.ndarray) -> JointCommand:
    """Return the command that damps the legs of the robot of `task`, while its arm holds `position`."""
    is_arm, scale = np.arange(len(position)) < task.layout.arm_joint_count, task.quadruped.scale
    return JointCommand(position, kp * is_arm, np.where(is_arm, kd, DAMPING * scale.mass * scale.height))


class QuadrupedController(Controller):
    rate = CONTROL_RATE
    halt_seconds = 3.0  # the trunk reaches the ground in under 2 s

    def __init__(self, policy: ExportedPolicy, config: ControllerConfig | None = None) -> None:
        self._layout = layout = policy.task.layout  # type: ignore[attr-defined]
        super().__init__(
            policy, build_sensor_dtype(layout), policy.task.scene.robot.joints, config or ControllerConfig()
        )
        self._watch_sensors("the IMU", "foot contact")
        self._contact_thresholds = self.config.get_contact_thresholds(FOOT_COUNT)
        self._onboard_state, self._command = np.zeros(1, build_onboard_dtype(layout))[0], np.zeros(1, COMMAND)[0]
        gains = [policy.metadata["gains"][joint.name] for joint in self.joints]
        self._kp, self._kd = (np.array([each[name] for each in gains]) for name in ("kp", "kd"))
        ranges = policy.metadata.get("command_ranges") or get_command_ranges(policy.task)
        standing_height = float(self.robot_params["standing_height"])
        # The speeds' are extended to zero: clipping must never make the robot faster than requested.
        limits = [(min(0.0, *ranges.get(name, (0.0,))), max(0.0, *ranges.get(name, (0.0,)))) for name in SPEED_COMMANDS]
        limits += [ranges.get("height", (standing_height,) * 2), ranges.get("pitch", (0.0, 0.0))]
        self.robot_params["base_limits"] = limits
        self._request = np.zeros(1, command_filter.REQUEST)[0]
        self._request["height"] = standing_height
        self.has_world_goal = bool(self.robot_params["has_world_goal"])
        self._base_pose: poses.Pose = (g.ZERO, g.IDENTITY)
        if self.has_world_goal:
            self._watch_sensors(ODOMETRY)
        self.robot_params["workspace"] = [ranges[name] for name in "lpy"]
        self._goal_time_scale = max(1.0, ranges["T"][0])
        self._twist, self._twist_time = g.ZERO, -math.inf
        self._goal: tuple[g.Vec, g.Quat] | None = None
        self.sensors["foot_contact"] = 1
        raise_feet(self.default, self.robot_params)  # compiles it before the control loop starts
        self._warm_up([0.0, MIN_RAMP_SECONDS + SETTLE_SECONDS, MIN_RAMP_SECONDS + SETTLE_SECONDS])
        self.read_goal([0.3, 0.0, 0.3, *g.IDENTITY], 0.0)
        self._move_goal()

    def read_imu(self, quat: Sequence[float], angular_velocity: Sequence[float], now: float) -> None:
        if self._validate_reading("the IMU", [*angular_velocity, *quat], 7, now, has_quaternion=True):
            self.sensors["tilt"] = g.to_rpy(poses.from_array([*g.ZERO, *quat])[1])[:2]
            self.sensors["angular_velocity"] = angular_velocity
            if np.abs(self.sensors["tilt"]).max() > MAX_TILT:
                self.set_fault("the IMU", "the robot has tipped over")

    def read_contacts(self, readings: Sequence[float], now: float) -> None:
        if self._validate_reading("foot contact", readings, FOOT_COUNT, now):
            self.sensors["foot_contact"] = np.greater(readings, self._contact_thresholds)

    def read_twist(self, speed: float, yaw_rate: float, now: float, sideways_speed: float = 0.0) -> None:
        if self._validate_reading("the twist", twist := (speed, sideways_speed, yaw_rate), 3, now):
            self._twist, self._twist_time = twist, now

    def read_posture(self, values: Sequence[float], now: float) -> None:
        """Set the trunk's height in metres and its pitch in radians. They stay until the next call."""
        if self._validate_reading("the trunk's posture", values, 2, now):
            self._request["height"], self._request["pitch"] = values

    def read_odometry(self, pose: Sequence[float], now: float) -> None:
        """Set the base's `pose` in the frame of a world-frame goal: a position and a quaternion (w, x, y, z)."""
        if self._validate_reading(ODOMETRY, pose, 7, now, has_quaternion=True):
            self._base_pose = poses.from_array(pose)

    def read_goal(self, pose: Sequence[float], now: float) -> None:
        """Set the hand's goal from `pose`: a position and a quaternion (w, x, y, z).

        It is in the goal frame, or in the odometry's frame for a policy with `goal_frame="world"`.
        """
        if self._layout.arm_joint_count and self._validate_reading(
            "the hand's goal", pose, 7, now, has_quaternion=True
        ):
            pos, quat = poses.from_array(pose)
            self._goal = pos if self.has_world_goal else command_filter.clamp_to_workspace(pos, self.robot_params), quat

    def _start(self, now: float) -> None:
        self.state, self._start_time, self._goal = RAMPING, now, None  # discard any goal from before a stop
        self._target = self.sensors["joint_pos"].clip(self.lower, self.upper)
        self._ramp = StandUpRamp(self._target, self.robot_params)

    def _update(self, now: float) -> None:
        if (elapsed := now - self._start_time) < self._ramp.duration + SETTLE_SECONDS:
            return self._set_target(self._ramp.compute_target(elapsed))
        command, is_first_step = self._command, self.state == RAMPING
        request, is_current = self._request, abs(now - self._twist_time) < TWIST_TIMEOUT
        request["vx"], request["vy"], request["yaw_rate"] = self._twist if is_current else g.ZERO
        command_filter.clamp_posture(command, request, self.robot_params)
        if not self.has_world_goal:
            command_filter.clamp_velocity(command, request, self.robot_params)
        if is_first_step:
            errors = np.abs(self.sensors["joint_pos"] - self.default)
            if errors.max() > MAX_STANCE_ERROR:
                return self.stop(f"joint {self.joint_names[errors.argmax()]} did not reach the stance")
            self.state, self._contact_monitor = RUNNING, FootContactMonitor(self.sensors["foot_contact"], self.rate)
            hand, command["goal_quat"] = compute_tip_pose(
                self.robot_params["arm"], self.sensors["joint_pos"], allocate_jacobian()
            )
            origin = get_goal_origin(self.robot_params, g.IDENTITY, self.robot_params["standing_height"])
            command["goal_pos"] = np.subtract(hand, origin)
            if self.has_world_goal:
                self._hold_position()
            reset_onboard_state(self._onboard_state, self.sensors, command, self.robot_params)
        else:
            self._move_goal()
        if fault := self._contact_monitor.find_fault(self.sensors["foot_contact"], self._compute_foot_heights()):
            threshold = self.config.contact_threshold
            return self.stop(f"foot contact is implausible: {fault} (contact_threshold={threshold})")
        update_onboard_state(self._onboard_state, self.sensors, command, self.robot_params)
        observations.write_observation(
            self.policy.observation_buffer, self._onboard_state, self.sensors, command, self.robot_params
        )
        if (action := self._compute_action(is_first_step)) is not None:
            actions.apply_action(self._onboard_state, action, self.robot_params)
            self._set_target(self._onboard_state["target"])

    def _compute_foot_heights(self) -> np.ndarray:
        """Return each foot's height relative to the base, along gravity."""
        (roll, pitch), joint_pos, jacobian = self.sensors["tilt"], self.sensors["joint_pos"], allocate_jacobian()
        tilt = g.from_rpy(roll, pitch, 0.0)
        return np.array(
            [g.rotate(tilt, compute_tip_pose(leg, joint_pos, jacobian)[0])[2] for leg in self.robot_params["legs"]]
        )

    def _hold_position(self) -> None:
        """Set a target that needs no step. It moves with the robot, until a goal is received."""
        command = self._command
        command["vx"] = command["vy"] = command["yaw_rate"] = 0.0
        z = float(command["goal_pos"][2])
        command["target_pos"] = (world_goal.compute_standoff(z, self.robot_params), 0.0, z)
        command["target_quat"] = command["goal_quat"]

    def _move_goal(self) -> None:
        if self._goal is not None and self.has_world_goal:
            base_pos, base_quat = self._base_pose
            roll, pitch = self.sensors["tilt"]
            yaw, tilt = g.to_rpy(base_quat)[2], g.from_rpy(roll, pitch, 0.0)
            offset = g.rotate(g.from_yaw(yaw), get_goal_origin(self.robot_params, tilt, self._onboard_state["height"]))
            world_goal.locate_target(self._command, *self._goal, g.add(base_pos, offset), yaw)
            world_goal.follow_target(self._command, self.robot_params)
        elif self.has_world_goal:
            world_goal.follow_target(self._command, self.robot_params)
        elif self._goal is not None:
            seconds = 1 / self.rate / self._goal_time_scale
            command_filter.move_goal_position(self._command, self._goal[0], GOAL_SPEED * seconds, self.robot_params)
            command_filter.move_goal_orientation(self._command, self._goal[1], GOAL_ANGULAR_SPEED * seconds)

    def _set_target(self, target: np.ndarray) -> None:
        max_change = self.speed / self.rate
        self._target = target.clip(self._target - max_change, self._target + max_change).clip(self.lower, self.upper)

    def _get_command(self) -> JointCommand:
        return JointCommand(self._target, self._kp, self._kd)

    def _get_halt_command(self) -> JointCommand:
        return build_halt_command(self.policy.task, self._target, self._kp, self._kd)
