"""The nodes that simulate a robot in real time, on the topics that its drivers would use."""

import json
import time
from array import array
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, Imu, JointState
from std_msgs.msg import Bool, Float64MultiArray, Header, String
from std_srvs.srv import SetBool

from ...math import geometry as g
from ...math import poses
from ...tasks.husky.events import OBJECT
from ...tasks.husky.object_tracking import Head
from ...tasks.husky.params import ARM_JOINT_COUNT
from ..odometry import ODOMETRY_RATE
from ..quadruped import JointCommand
from ..simulated_robots import RATE, SimulatedHusky, SimulatedQuadruped
from . import topics
from .node import BaseNode, create_pose_message, fill, get_xyz

PERCEPTION_RATE = 10  # Hz, of the ground truth, the object's pose and the camera
MAX_STEPS_PER_TICK = 5  # beyond this, the simulation lags real time


class SimulatorNode(BaseNode):
    def __init__(self, robot: Any) -> None:
        super().__init__("maniploco_simulator")
        self.robot, self._is_streaming = robot, True
        self._publish_joints = self.advertise(topics.JOINT_STATES)
        self._publish_ground_truth = self.advertise(topics.TRUTH)
        self._publish_clock = self.create_publisher(Clock, "/clock", 1).publish if self.use_sim_time else None
        self._publish_emergency_stop, self._is_stop_pressed = self.advertise(topics.EMERGENCY_STOP), False
        self.subscribe(topics.EMERGENCY_STOP, lambda message: setattr(self, "_is_stop_pressed", message.data))
        self.create_service(SetBool, topics.STREAM_SENSORS, self._set_streaming)
        for _ in range(RATE // PERCEPTION_RATE):  # triggers JIT compilation
            robot.step()
        self._next_step_time = self._next_perception_step = 0.0
        self.create_timer(1 / RATE, self._tick, clock=self.steady_clock)

    def publish_sensors(self, header: Header, is_perception_step: bool) -> None:
        raise NotImplementedError

    def create_imu_message(self, header: Header) -> Imu:
        imu = Imu(header=Header(stamp=header.stamp, frame_id=topics.IMU_FRAME))
        fill(imu.orientation, self.robot.base[1])
        fill(imu.angular_velocity, self.robot.angular_velocity)
        imu.linear_acceleration_covariance[0] = -1  # not reported
        return imu

    def is_valid_command(self, values: Any, value_count: int) -> bool:
        """Return whether `values` are `value_count` finite numbers, and log an error otherwise."""
        if not (is_valid := len(values) == value_count and np.isfinite(values).all()):
            self.get_logger().error(
                f"dropped a command that is not {value_count} finite numbers", throttle_duration_sec=1
            )
        return bool(is_valid)

    def on_shutdown(self) -> None:
        self.robot.batch.close()

    def _set_streaming(self, request: Any, response: Any) -> Any:
        self._is_streaming, response.success = request.data, True
        return response

    def _tick(self) -> None:
        now, state = time.monotonic(), self.robot.state
        # Catch-up steps get no new command and publish no sensor. Under `use_sim_time`, there is no lag.
        max_lag = 0.0 if self.use_sim_time else MAX_STEPS_PER_TICK / RATE
        self._next_step_time = max(self._next_step_time, now - max_lag)
        while self._next_step_time < now + 0.5 / RATE:
            self.robot.step()
            self._next_step_time += 1 / RATE
        if is_perception_step := self.robot.steps >= self._next_perception_step:
            self._next_perception_step = self.robot.steps + RATE // PERCEPTION_RATE
            self._publish_ground_truth(String(data=json.dumps(self.robot.get_ground_truth())))
        header = self.create_header(topics.BASE_FRAME)
        if self._publish_clock:
            header.stamp = Time(nanoseconds=self.robot.steps * 10**9 // RATE).to_msg()
            self._publish_clock(Clock(clock=header.stamp))
        if self._is_streaming:
            if is_perception_step and not self._is_stop_pressed:  # it must not contradict another publisher's `true`
                self._publish_emergency_stop(Bool(data=False))
            position, velocity = state["joint_pos"], state["joint_vel"]
            names = self.robot.joint_names
            self._publish_joints(
                JointState(header=header, name=names, position=array("d", position), velocity=array("d", velocity))
            )
            self.publish_sensors(header, is_perception_step)


class HuskySimulator(SimulatorNode):
    """With the parameter `image_width`, it publishes head camera images instead of the object's true pose."""

    def __init__(self, seed: int, **env_keywords: Any) -> None:
        super().__init__(robot := SimulatedHusky(seed, **env_keywords))
        self.subscribe(
            topics.TWIST, lambda m: self._apply_command(2, speed=m.twist.linear.x, yaw_rate=m.twist.angular.z)
        )
        self.subscribe(
            topics.ARM_COMMAND, lambda message: self._apply_command(ARM_JOINT_COUNT, arm=np.array(message.data))
        )
        self.subscribe(topics.GRIPPER_COMMAND, lambda message: self._apply_command(1, gap=message.data))
        self._publish_odometry = self.advertise(topics.ODOMETRY)
        self._publish_contact = self.advertise(topics.FINGER_CONTACT)
        self._publish_imu, self._next_odometry_step = self.advertise(topics.HUSKY_IMU), 0
        self._width, self._head = self.read_parameter("image_width", 0), Head()
        self._estimated_pos: g.Vec | None = None
        if self._width:
            self._camera_publishers = [
                self.advertise(each) for each in (topics.CAMERA_POSE, topics.CAMERA_INFO, topics.IMAGE)
            ]
            self.subscribe(topics.OBJECT, self._read_estimate)
            robot.batch.display.capture(0, self._head.camera)  # creates the renderer, which is slow
        else:
            self._publish_object = self.advertise(topics.OBJECT)

    def _apply_command(self, value_count: int, **fields: Any) -> None:
        if self.is_valid_command(np.hstack(list(fields.values())), value_count):
            self.robot.apply_command(**fields)

    def _read_estimate(self, message: Any) -> None:
        if self.is_valid_command(pos := get_xyz(message.pose.position), 3):
            self._estimated_pos = poses.apply(self.robot.base, g.vec(np.array(pos)))

    def publish_sensors(self, header: Header, is_perception_step: bool) -> None:
        robot = self.robot
        self._publish_imu(self.create_imu_message(header))
        if robot.steps >= self._next_odometry_step:
            self._next_odometry_step = robot.steps + RATE // ODOMETRY_RATE
            odometry = Odometry(
                header=Header(stamp=header.stamp, frame_id=topics.ODOMETRY_FRAME), child_frame_id=header.frame_id
            )
            odometry.pose.pose, twist = create_pose_message(header, robot.wheel_pose).pose, odometry.twist.twist
            twist.linear.x, twist.angular.z = robot.wheel_twist
            self._publish_odometry(odometry)
        self._publish_contact(Float64MultiArray(data=robot.sensors["finger_contact"].tolist()))
        if is_perception_step and self._width:
            self._publish_camera(header)
        elif is_perception_step:
            pose = poses.compose(poses.invert(robot.base), poses.from_array(robot.state["prop_pose"][OBJECT]))
            self._publish_object(create_pose_message(header, pose))

    def _publish_camera(self, header: Header) -> None:
        self._head.turn(
            self._estimated_pos and poses.apply(poses.invert(self.robot.base), self._estimated_pos), 1 / PERCEPTION_RATE
        )
        camera = self._head.camera.scaled(self._width)
        common_fields = {
            "header": Header(stamp=header.stamp, frame_id="camera"),
            "width": camera.width,
            "height": camera.height,
        }
        pixels = array("B", self.robot.batch.display.capture(0, camera).tobytes())
        messages = (
            create_pose_message(header, camera.pose),
            CameraInfo(
                distortion_model="plumb_bob",
                d=[0.0] * 5,
                k=camera.intrinsics.ravel(),
                r=np.eye(3).ravel(),
                p=(camera.intrinsics @ np.eye(3, 4)).ravel(),
                **common_fields,
            ),
            Image(encoding="rgb8", step=3 * camera.width, data=pixels, **common_fields),
        )
        for publish, message in zip(self._camera_publishers, messages, strict=True):
            publish(message)


class QuadrupedSimulator(SimulatorNode):
    def __init__(self, seed: int, **env_keywords: Any) -> None:
        super().__init__(SimulatedQuadruped(seed, **env_keywords))
        self.subscribe(topics.JOINT_COMMAND, self._apply_command)
        self._publish_imu, self._publish_contact = self.advertise(topics.IMU), self.advertise(topics.FOOT_CONTACT)
        has_world_goal = self.robot.task.options.has_world_goal
        self._publish_odometry = self.advertise(topics.BASE_ODOMETRY) if has_world_goal else None

    def _apply_command(self, message: Any) -> None:
        if self.is_valid_command(message.data, 3 * len(self.robot.joint_names)):
            self.robot.apply_command(JointCommand(*np.reshape(message.data, (3, -1))))

    def publish_sensors(self, header: Header, is_perception_step: bool) -> None:
        self._publish_imu(self.create_imu_message(header))
        self._publish_contact(Float64MultiArray(data=self.robot.contacts))
        if self._publish_odometry:
            frame = Header(stamp=header.stamp, frame_id=topics.ODOMETRY_FRAME)
            odometry = Odometry(header=frame, child_frame_id=header.frame_id)
            odometry.pose.pose = create_pose_message(header, self.robot.base).pose
            self._publish_odometry(odometry)


SIMULATORS = {"husky": HuskySimulator, "wholebody": QuadrupedSimulator}
