"""Runs the ROS 2 nodes as separate processes, and sends an operator's commands. Discovery stays on loopback."""

import json
import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray, String
from std_srvs.srv import SetBool

from maniploco_envs.deployment.ros.node import fill

TIMEOUT_SECONDS = 180  # the first start compiles
COMMAND = [sys.executable, "-m", "maniploco_agents"]


class Rig:
    """Starts nodes and subscribes to their topics. `last_messages` maps each topic to its (arrival time, message)
    pairs.
    """

    def __init__(self, directory: Path) -> None:
        os.environ.pop("ROS_STATIC_PEERS", None)
        os.environ.update(
            ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
            ROS_DOMAIN_ID=str(1 + os.getpid() % 100),
            ROS_LOG_DIR=str(directory),
        )
        self._log_directory, self._context = directory, rclpy.Context()
        rclpy.init(args=[], context=self._context)
        self._node, self._executor = (
            rclpy.create_node("operator", context=self._context),
            SingleThreadedExecutor(context=self._context),
        )
        self._executor.add_node(self._node)
        self.processes: dict[str, subprocess.Popen] = {}
        self.last_messages: defaultdict[str, list[tuple[float, Any]]] = defaultdict(list)
        self.listen("policy/state", String, QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL))
        self.listen("simulator/truth", String)
        self._services = {
            name: self._node.create_client(SetBool, name) for name in ("policy/enable", "simulator/sensors")
        }
        self._twist_publisher = self._node.create_publisher(TwistStamped, "cmd_vel", 1)
        self._goal_publisher = self._node.create_publisher(PoseStamped, "hand_goal", 1)
        self.emergency = self._node.create_publisher(Bool, "platform/emergency_stop", qos_profile_sensor_data)

    def create_publisher(self, topic: str, message_type: type, qos: Any = 1) -> Any:
        return self._node.create_publisher(message_type, topic, qos)

    def listen(self, topic: str, message: type, qos: Any = qos_profile_sensor_data) -> None:
        self._node.create_subscription(
            message, topic, lambda m: self.last_messages[topic].append((time.monotonic(), m)), qos
        )

    def start(
        self, subcommand: str, *args: Any, command: Sequence[str] = COMMAND, env: dict[str, str] | None = None
    ) -> None:
        with (self._log_directory / f"{subcommand}.log").open("w") as log:
            self.processes[subcommand] = subprocess.Popen(
                [*command, subcommand, *map(str, args)], stdout=log, stderr=log, env=os.environ | (env or {})
            )

    def kill(self, subcommand: str) -> None:
        process = self.processes.pop(subcommand)
        process.kill()
        process.wait()

    def close(self) -> None:
        for process in self.processes.values():
            process.terminate()
        for subcommand, process in list(self.processes.items()):
            try:
                process.wait(10)
            finally:
                self.kill(subcommand)
        self._executor.shutdown()
        self._node.destroy_node()
        rclpy.shutdown(context=self._context)

    @property
    def state(self) -> str:
        return self.last_messages["policy/state"][-1][1].data if self.last_messages["policy/state"] else ""

    def node_names(self) -> list[str]:
        return self._node.get_node_names()

    def ground_truths(self, since: float = 0.0) -> list[dict[str, Any]]:
        return [
            json.loads(message.data) for arrival, message in self.last_messages["simulator/truth"] if arrival >= since
        ]

    def wait(self, condition: Callable[[], Any]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} ended: {(self._log_directory / f'{name}.log').read_text()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s; the policy's state is {self.state!r}")
            self._executor.spin_once(0.02)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() > end)

    def call(self, service: str, value: bool) -> Any:
        self.wait(self._services[service].service_is_ready)
        for _ in range(5):  # just after discovery, a reply can be lost
            reply, deadline = self._services[service].call_async(SetBool.Request(data=value)), time.monotonic() + 2
            self.wait(lambda: reply.done() or time.monotonic() > deadline)  # noqa: B023
            if reply.done():
                return reply.result()
        raise TimeoutError(f"{service} does not answer")

    def enable(self) -> None:
        """Enable the policy as soon as the node is ready, and wait until its ramp has ended."""
        self.wait(lambda: self.state and self.ground_truths())
        self.pause(1.0)
        self.wait(lambda: self.call("policy/enable", True).success or self.pause(0.2))
        message_count = len(self.last_messages["policy/state"]) - (self.state in ("ramping", "running"))
        self.wait(lambda: len(self.last_messages["policy/state"]) > message_count and self.state != "ramping")

    def pick(self) -> dict[str, Any]:
        """Run one pick, and return the simulator's ground truth 1 s after the policy stopped."""
        self.enable()
        self.wait(lambda: self.state.startswith("stopped"))
        self.pause(1.0)
        return self.ground_truths()[-1] | {"state": self.state}

    def walk(self, speed: float, yaw_rate: float, goal: Sequence[float], seconds: float) -> dict[str, float]:
        """Send constant commands for `seconds`, and return the mean errors over the last third of that time."""
        twist, pose, start_time = TwistStamped(), PoseStamped(), time.monotonic()
        twist.twist.linear.x, twist.twist.angular.z, pose.header.frame_id = speed, yaw_rate, "goal"
        fill(pose.pose.position, goal)
        while time.monotonic() < start_time + seconds:
            self._twist_publisher.publish(twist)
            self._goal_publisher.publish(pose)
            self.pause(0.1)
        ground_truths = self.ground_truths(start_time + seconds * 2 / 3)
        return {
            "speed_error": float(np.mean([abs(each["speed"] - speed) for each in ground_truths])),
            "yaw_rate_error": float(np.mean([abs(each["yaw_rate"] - yaw_rate) for each in ground_truths])),
            "hand_error": float(np.mean([math.dist(each["hand_pos"], goal) for each in ground_truths])),
        }

    def seconds_to_stop(self, task: str, cut_sensors: Callable[[], Any]) -> float:
        """Call `cut_sensors`, and return the time from the last joint state to the first stop command."""
        topic, message = ("cmd_vel", TwistStamped) if task == "husky" else ("joint_command", Float64MultiArray)
        self.listen(topic, message)
        self.listen("joint_states", JointState)
        self.wait(lambda: self.last_messages[topic] and self.last_messages["joint_states"])
        cut_sensors()
        self.wait(lambda: self.state.startswith("stopped"))
        self.pause(0.2)
        stop_time = math.inf
        for arrival, command in reversed(self.last_messages[topic]):
            is_moving = (
                command.twist.linear.x or command.twist.angular.z if task == "husky" else any(command.data[24:36])
            )
            if is_moving:
                return stop_time - self.last_messages["joint_states"][-1][0]
            stop_time = arrival
        raise RuntimeError("the robot was not moving when its sensors were cut")
