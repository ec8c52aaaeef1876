"""Drives the Husky through one pick. A stop halts the base; the arm and the gripper keep their last targets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..math import geometry as g
from ..math import poses
from ..robots.husky import HUSKY_UR5
from ..robots.husky_cameras import PIVOT
from ..tasks.husky import actions, observations, params
from ..tasks.husky.object_tracking import ObjectTracker
from ..tasks.husky.options import EPISODE_STEPS
from ..tasks.husky.params import ARM_JOINT_COUNT, DT, FINGER_COUNT
from .controller import RUNNING, Controller, ControllerConfig
from .grasp import GraspMonitor
from .odometry import ODOMETRY_RATE, OdometryHistory
from .policy import ExportedPolicy

OBJECT_TIMEOUT = 2.0  # s for which odometry alone may propagate an object that is not in the hand
OBJECT_UNCERTAINTY = 0.01
MAX_START_ANGLE = 0.6  # rad from pointing down
MAX_START_OFFSET = 0.2  # m outside the workspace


class HuskyCommand(NamedTuple):
    speed: float
    yaw_rate: float
    arm: np.ndarray | None = None
    """Joint position targets, or None to send none."""
    gap: float | None = None
    """The gap for the fingers to move toward at their own speed and force, or None to send none."""


class HuskyController(Controller):
    rate = 125.0
    halt_seconds = 0.1

    def __init__(self, policy: ExportedPolicy, config: ControllerConfig | None = None) -> None:
        joints = policy.task.scene.robot.joints[: ARM_JOINT_COUNT + FINGER_COUNT]
        super().__init__(policy, params.SENSORS, joints, config or ControllerConfig())
        self._watch_sensors("finger contact")
        self._watch_sensors("odometry", extra_seconds=1 / ODOMETRY_RATE)
        self._contact_thresholds = self.config.get_contact_thresholds(FINGER_COUNT)
        self._onboard_state, self._joint_speeds = np.zeros(1, params.ONBOARD_STATE)[0], np.zeros(params.JOINT_COUNT)
        self._odometry = OdometryHistory()
        self._detection: g.Vec | None = g.vec(np.ones(3))
        """The newest detection that is yet to be used, in the odometry's frame."""
        self._detection_time = 0.0
        for stamp in (1.0, 2.0):
            self._odometry.add_yaw_rate(0.0)
            self._odometry.add_odometry(poses.ORIGIN, 0.0, 0.0, stamp, 0.0)
        self._odometry.get_pose(1.5)
        self._warm_up([0.0, DT])
        self._odometry, self._detection, self._detection_time = OdometryHistory(), None, -math.inf

    def read_odometry(self, pose: Sequence[float], speed: float, yaw_rate: float, stamp: float, now: float) -> None:
        """`pose` is a position and a quaternion; `stamp` is when it was measured, on the robot's clock."""
        if self._validate_reading("odometry", [speed, yaw_rate, *pose], 9, now, has_quaternion=True):
            self._odometry.add_odometry(poses.from_array(pose), speed, yaw_rate, stamp, now)

    def read_imu(self, quat: Sequence[float], angular_velocity: Sequence[float], now: float) -> None:
        """The IMU is optional, and subject to the timeout once it has published. Its mounting does not matter."""
        if self._validate_reading("the IMU", [*angular_velocity, *quat], 7, now, has_quaternion=True):
            self._watch_sensors("the IMU", extra_seconds=1 / ODOMETRY_RATE)
            velocity, orientation = poses.from_array([*angular_velocity, *quat])
            self._odometry.add_yaw_rate(g.rotate(orientation, velocity)[2])

    def read_contacts(self, readings: Sequence[float], now: float) -> None:
        if self._validate_reading("finger contact", readings, FINGER_COUNT, now):
            self.sensors["finger_contact"] = np.greater(readings, self._contact_thresholds)

    def read_object(self, pos: Sequence[float], stamp: float, now: float) -> None:
        """`pos` is in the frame that the base had at `stamp`, which an estimator's latency puts in the past."""
        if self._validate_reading("the object's pose", pos, 3, now) and self._odometry:
            current_stamp = self._odometry.convert_to_stamp(now)
            stamp = stamp or current_stamp
            self._detection = poses.apply(self._odometry.get_pose(stamp), g.vec(np.array(pos, float)))
            self._detection_time = now - max(0.0, current_stamp - stamp)

    def _check_start_conditions(self, now: float) -> str:
        if abs(now - self._detection_time) > OBJECT_TIMEOUT or self._detection is None:
            return "there is no recent pose of the object"
        hand = ObjectTracker(self.sensors, self.robot_params).hand
        tip, (low, high) = poses.apply(hand, HUSKY_UR5.grasp_point), HUSKY_UR5.workspace
        angle = g.norm(g.compute_rotation_error(hand[1], HUSKY_UR5.hand_down))
        offset = math.dist(tip, np.clip(tip, low, high))
        if angle > MAX_START_ANGLE or offset > MAX_START_OFFSET:
            ready_pose = self.default[:ARM_JOINT_COUNT].tolist()
            return f"the arm is far from any pose that the policy knows; move it to {ready_pose}"
        return ""

    def _get_base_pose(self, now: float) -> poses.Pose:
        return self._odometry.get_pose(self._odometry.convert_to_stamp(now))

    def _start(self, now: float) -> None:
        self.state, self._step_count = RUNNING, 0
        self._start_time = self._update_time = self._step_time = now
        self._tracker, self._grasp = ObjectTracker(self.sensors, self.robot_params), GraspMonitor()
        self._base, self._arm = self._get_base_pose(now), self.sensors["joint_pos"][:ARM_JOINT_COUNT].copy()
        self._arm_goal, self._arm_speeds = self._arm, np.zeros(ARM_JOINT_COUNT)
        self._gap = self.sensors["joint_pos"][ARM_JOINT_COUNT:].sum()
        actions.reset_onboard_state(self._onboard_state, self.sensors, self.robot_params)

    def _update(self, now: float) -> None:
        if now >= self._start_time + self._step_count * DT:
            self._step_policy(now)
        # Limit the interval, so that a late tick does not cause a step in the target.
        max_change, self._update_time = self._arm_speeds * min(now - self._update_time, 3 / self.rate), now
        self._arm = self._arm + (self._arm_goal - self._arm).clip(-max_change, max_change)

    def _step_policy(self, now: float) -> None:
        tracker, is_first_step, base = self._tracker, self._step_count == 0, self._get_base_pose(now)
        tracker.advance(self.sensors, poses.compose(poses.invert(self._base), base), now - self._step_time)
        if tracker.is_held and not is_first_step:  # forward kinematics locates a held object, with no latency
            self._detection_time = now
        elif self._detection:
            tracker.observe(poses.apply(poses.invert(base), self._detection), PIVOT, OBJECT_UNCERTAINTY)
        self._detection, self._step_time, self._base = None, now, base
        self._step_count = max(self._step_count + 1, math.ceil((now - self._start_time) / DT))
        self.sensors["object_in_base"] = tracker.pos
        self.sensors["base_speed"] = self._odometry.speed, self._odometry.yaw_rate
        self._grasp.update(
            self.sensors, poses.apply(tracker.hand, HUSKY_UR5.grasp_point), self._onboard_state["closing"] > 0
        )
        if reason := self._check_termination(now):
            return self.stop(reason)

        observations.write_observation(
            self.policy.observation_buffer, self._onboard_state, self.sensors, self.robot_params
        )
        if (action := self._compute_action(is_first_step)) is not None:
            actions.apply_action(self._joint_speeds, self._onboard_state, self.sensors, action, self.robot_params)
            if not self._odometry.has_gyroscope:  # against wheel odometry, the trim would integrate only latency
                self._onboard_state["turn_trim"] = 0.0
            goal = self.sensors["joint_pos"][:ARM_JOINT_COUNT] + self._joint_speeds[:ARM_JOINT_COUNT] * DT
            self._arm_goal = goal.clip(self.lower[:ARM_JOINT_COUNT], self.upper[:ARM_JOINT_COUNT])
            self._arm_speeds = np.minimum(np.abs(self._arm_goal - self._arm) / DT, self.speed[:ARM_JOINT_COUNT])
            self._gap = 0.0 if self._onboard_state["closing"] else self.upper[ARM_JOINT_COUNT:].sum()

    def _check_termination(self, now: float) -> str:
        """The policy's behaviour past the end of an episode is untrained."""
        if fault := self._grasp.fault:
            return f"finger contact is implausible: {fault} (contact_threshold={self.config.contact_threshold})"
        if self._grasp.is_picked:
            return "the object is picked"
        if now - self._detection_time > OBJECT_TIMEOUT:
            return f"the object's pose is stale: it is {now - self._detection_time:.1f} s old"
        return f"no pick in {EPISODE_STEPS * DT:.0f} s" if self._step_count > EPISODE_STEPS else ""

    def _get_command(self) -> HuskyCommand:
        limit = HUSKY_UR5.turn_speed
        yaw_rate = min(max(self._onboard_state["yaw_rate"] + self._onboard_state["turn_trim"], -limit), limit)
        return HuskyCommand(float(self._onboard_state["speed"]), float(yaw_rate), self._arm, self._gap)

    def _get_halt_command(self) -> HuskyCommand:
        """A repeated position target would pull back an arm that someone has since moved."""
        return HuskyCommand(0.0, 0.0)
