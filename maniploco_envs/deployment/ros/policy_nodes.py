"""The nodes that run an exported policy: each connects a robot's controller to its topics."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from geometry_msgs.msg import TwistStamped
from std_msgs.msg import Float64, Float64MultiArray, String
from std_srvs.srv import SetBool

from ..controller import EMERGENCY_STOP, ControllerConfig
from ..husky import HuskyCommand, HuskyController
from ..imu import ImuConverter
from ..metadata import TRACKING_TASKS
from ..policy import ExportedPolicy
from ..quadruped import JointCommand, QuadrupedController
from . import topics
from .node import BaseNode, flatten_pose, get_stamp_seconds, get_xyz

SHUTDOWN_TICK_COUNT = 3  # of the halt command, before the node exits
LATCHED_EMERGENCY_STOP = "the latched emergency stop"


class PolicyNode(BaseNode):
    Controller: ClassVar[type]

    def __init__(self, policy: ExportedPolicy) -> None:
        super().__init__("maniploco_policy")
        self._stamps: dict[Any, float] = {}
        self._published_state = ""
        self._publish_state = self.advertise(topics.STATE)
        self._base_frame = self.read_parameter("base_frame", topics.BASE_FRAME)
        self.controller = controller = self.Controller(policy, self._read_config())
        self.subscribe_sensor(
            topics.JOINT_STATES, lambda m, now: controller.read_joints(m.name, m.position, m.velocity, now)
        )
        # No one QoS profile both matches a best-effort publisher and receives a latched message.
        self.subscribe(topics.EMERGENCY_STOP, self._read_emergency_stop)
        self._latched_subscription = self.subscribe(topics.EMERGENCY_STOP, self._read_latched_stop, is_latched=True)
        self.create_service(SetBool, topics.ENABLE, self._set_enabled)
        self.create_timer(1 / controller.rate, self._tick, clock=self.control_clock)

    def _read_config(self) -> ControllerConfig:
        return ControllerConfig(
            joint_names=[name for name in self.read_parameter("joint_names", [""]) if name],
            **{
                name: self.read_parameter(name, default, dynamic_typing=True)
                for name, default in vars(ControllerConfig()).items()
                if name != "joint_names"
            },
        )

    def subscribe_sensor(
        self, topic: topics.Topic, callback: Callable[[Any, float], None], frames: Sequence[str] = ()
    ) -> None:
        """A ValueError from `callback` is a fault, and so is a frame_id that is not among `frames`, if any are given.

        A message whose stamp repeats is skipped: its driver continues to publish after the sensor has failed.
        """

        def receive(message: Any) -> None:
            if header := getattr(message, "header", None):
                source, stamp = (topic.name, *getattr(message, "name", ())), get_stamp_seconds(header)
                if stamp and stamp == self._stamps.get(source):
                    return
                self._stamps[source] = stamp
            try:
                if frames:
                    check_frame(topic.name, message.header.frame_id, frames)
                callback(message, self.get_time())
            except ValueError as error:
                self.controller.set_fault(topic.parameter, str(error))
            else:
                self.controller.set_fault(topic.parameter, "")

        self.subscribe(topic, receive)

    def publish_command(self, command: Any) -> None:
        raise NotImplementedError

    def on_shutdown(self) -> None:
        self.controller.stop("the node was shut down")
        for _ in range(SHUTDOWN_TICK_COUNT):
            self._tick()
            time.sleep(1 / self.controller.rate)

    def _read_emergency_stop(self, message: Any) -> None:
        if not self._latched_subscription.get_publisher_count():  # a publisher that has exited cannot release it
            self.controller.set_fault(LATCHED_EMERGENCY_STOP, "")
        self.controller.read_emergency_stop(message.data, self.get_time())
        self._flush_stop()

    def _read_latched_stop(self, message: Any) -> None:
        """Another publisher's `false` must not clear a latched `true`. A latched `false` is of unknown age."""
        self.controller.set_fault(LATCHED_EMERGENCY_STOP, f"{EMERGENCY_STOP} is pressed" if message.data else "")
        self._flush_stop()

    def _set_enabled(self, request: Any, response: Any) -> Any:
        if not request.data:
            self.controller.stop(f"requested through {topics.ENABLE}")
            self._flush_stop()
        elif self.use_sim_time and not self.get_time():
            response.message = "no message received on /clock (use_sim_time=true)"
        else:
            response.message = self.controller.enable(self.get_time())
        response.success = not response.message
        return response

    def _flush_stop(self) -> None:
        """Publish a stop without waiting for the timer, which does not fire while simulated time is paused."""
        if not self.controller.is_moving:
            self._tick()

    def _tick(self) -> None:
        controller = self.controller
        if (command := controller.tick(self.get_time())) is not None:
            self.publish_command(command)
        if (state := ": ".join(filter(None, (controller.state, controller.reason)))) != self._published_state:
            self._published_state = state
            self._publish_state(String(data=state))
            self.get_logger().info(state)


def check_frame(source: str, frame: str, expected: Sequence[str]) -> None:
    if frame not in expected:
        raise ValueError(f"{source} must be in the frame {expected[0]!r}, not {frame!r}")


class HuskyNode(PolicyNode):
    Controller = HuskyController

    def __init__(self, policy: ExportedPolicy) -> None:
        super().__init__(policy)
        controller, imu = self.controller, ImuConverter()
        self.subscribe_sensor(topics.ODOMETRY, self._read_odometry)
        self.subscribe_sensor(topics.HUSKY_IMU, lambda message, now: controller.read_imu(*imu.convert(message), now))
        self.subscribe_sensor(topics.FINGER_CONTACT, lambda message, now: controller.read_contacts(message.data, now))
        self.subscribe_sensor(
            topics.OBJECT,
            lambda m, now: controller.read_object(get_xyz(m.pose.position), get_stamp_seconds(m.header), now),
            [self._base_frame],
        )
        self._publish_twist, self._publish_arm, self._publish_gripper = map(
            self.advertise, (topics.TWIST, topics.ARM_COMMAND, topics.GRIPPER_COMMAND)
        )
        self._last_values: tuple[float | None, ...] = ()
        self._tick_count = 0

    def _read_odometry(self, message: Any, now: float) -> None:
        check_frame("the odometry's twist", message.child_frame_id, (self._base_frame, "base_footprint", ""))
        pose, twist = flatten_pose(message.pose.pose), message.twist.twist
        self.controller.read_odometry(pose, twist.linear.x, twist.angular.z, get_stamp_seconds(message.header), now)

    def publish_command(self, command: HuskyCommand) -> None:
        if command.arm is not None:
            self._publish_arm(Float64MultiArray(data=command.arm.tolist()))
        self._tick_count += 1
        # The base and the gripper need only every other tick, but a change goes out at once.
        if (values := (command.speed, command.yaw_rate, command.gap)) != self._last_values or self._tick_count % 2:
            self._last_values, message = values, TwistStamped(header=self.create_header(self._base_frame))
            message.twist.linear.x, message.twist.angular.z = command.speed, command.yaw_rate
            self._publish_twist(message)
            if command.gap is not None:
                self._publish_gripper(Float64(data=float(command.gap)))


class QuadrupedNode(PolicyNode):
    Controller = QuadrupedController

    def __init__(self, policy: ExportedPolicy) -> None:
        super().__init__(policy)
        controller, imu_frame = self.controller, self.read_parameter("imu_frame", "")
        imu_frames = [imu_frame] if imu_frame else [self._base_frame, topics.IMU_FRAME, ""]
        imu = ImuConverter(imu_frames, self.read_parameter("imu_rpy", [0.0] * 3))
        self.subscribe_sensor(topics.IMU, lambda message, now: controller.read_imu(*imu.convert(message), now))
        self.subscribe_sensor(topics.FOOT_CONTACT, lambda message, now: controller.read_contacts(message.data, now))
        self.subscribe_sensor(
            topics.TWIST,
            lambda m, now: controller.read_twist(m.twist.linear.x, m.twist.angular.z, now, m.twist.linear.y),
        )
        self.subscribe_sensor(topics.TRUNK_POSTURE, lambda message, now: controller.read_posture(message.data, now))
        goal_frame = self.read_parameter(
            "goal_frame", topics.ODOMETRY_FRAME if controller.has_world_goal else topics.GOAL_FRAME
        )
        if controller.has_world_goal:
            self.subscribe_sensor(
                topics.BASE_ODOMETRY,
                lambda m, now: controller.read_odometry(flatten_pose(m.pose.pose), now),
                [goal_frame],
            )
        self.subscribe_sensor(
            topics.HAND_GOAL,
            lambda message, now: controller.read_goal(flatten_pose(message.pose), now),
            [goal_frame],
        )
        self._publish_joints = self.advertise(topics.JOINT_COMMAND)

    def publish_command(self, command: JointCommand) -> None:
        self._publish_joints(Float64MultiArray(data=np.concatenate(command).tolist()))


NODES = {"husky": HuskyNode, **dict.fromkeys(TRACKING_TASKS, QuadrupedNode)}


def create_policy_node(path: Path) -> PolicyNode:
    """Return the node for the task of the exported policy at `path`."""
    policy = ExportedPolicy(path)
    if (task := policy.metadata["task"]) not in NODES:
        raise ValueError(f"{path} is a policy for {task}, and there are nodes for {', '.join(NODES)} only")
    return NODES[task](policy)
