"""Shared node code: parameters, topics, message conversions and shutdown."""

import gc
import signal
from collections.abc import Callable, Sequence
from typing import Any

import rclpy
from geometry_msgs.msg import PoseStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription
from std_msgs.msg import Header

from ... import validation
from ...math.poses import Pose
from .topics import Topic
from .transport import configure_transport

QUEUE_DEPTH = 5  # several drivers may share a topic, and a queue of one would lose all but the last


class BaseNode(Node):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.use_sim_time: bool = self.get_parameter("use_sim_time").value
        self.steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.control_clock = self.get_clock() if self.use_sim_time else self.steady_clock
        """Simulated time, or else the steady clock, which a time server cannot step."""

    def get_time(self) -> float:
        """Return the seconds on `control_clock`."""
        return self.control_clock.now().nanoseconds * 1e-9

    def read_parameter(self, name: str, default: Any, dynamic_typing: bool = False) -> Any:
        """Declare a parameter and return its value. It is read-only, since a later change would have no effect."""
        if not self.has_parameter(name):
            descriptor = ParameterDescriptor(read_only=True, dynamic_typing=dynamic_typing)
            try:
                self.declare_parameter(name, default, descriptor)
            except rclpy.exceptions.InvalidParameterTypeException:
                raise ValueError(f"the parameter {name} must be of the same type as {default!r}") from None
        return self.get_parameter(name).value

    def advertise(self, topic: Topic) -> Callable[[Any], None]:
        """Create a publisher and return its `publish`."""
        durability = DurabilityPolicy.TRANSIENT_LOCAL if topic.latched else DurabilityPolicy.VOLATILE
        qos = QoSProfile(depth=1, durability=durability)
        return self.create_publisher(topic.message, self.read_parameter(topic.parameter, topic.name), qos).publish

    def subscribe(self, topic: Topic, callback: Callable[[Any], None], is_latched: bool = False) -> Subscription:
        """Best effort matches any publisher. With `is_latched`, it matches reliable, transient-local ones only."""
        qos = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        if is_latched:
            qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        events = SubscriptionEventCallbacks(use_default_callbacks=not is_latched)  # they warn of unmatched publishers
        name = self.read_parameter(topic.parameter, topic.name)
        return self.create_subscription(topic.message, name, callback, qos, event_callbacks=events)

    def create_header(self, frame: str) -> Header:
        return Header(stamp=self.get_clock().now().to_msg(), frame_id=frame)

    def on_shutdown(self) -> None:
        """Run on any exit of the node, while it can still publish."""


def get_stamp_seconds(header: Header) -> float:
    return header.stamp.sec + header.stamp.nanosec * 1e-9


def get_xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def get_wxyz(quaternion: Any) -> list[float]:
    return [quaternion.w, *get_xyz(quaternion)]


def flatten_pose(pose: Any) -> list[float]:
    """Return a geometry_msgs/Pose as [x, y, z, qw, qx, qy, qz]."""
    return get_xyz(pose.position) + get_wxyz(pose.orientation)


def fill(message: Any, values: Sequence[float]) -> None:
    """Set a vector message from (x, y, z), or a quaternion message from (w, x, y, z)."""
    for name, value in zip("wxyz"[-len(values) :], values, strict=True):
        setattr(message, name, float(value))


def create_pose_message(header: Header, pose: Pose) -> PoseStamped:
    message = PoseStamped(header=header)
    fill(message.pose.position, pose[0])
    fill(message.pose.orientation, pose[1])
    return message


def run(
    create_node: Callable[[], BaseNode],
    ros_args: Sequence[str],
    allow_network: bool = False,
    use_shared_memory: bool = False,
) -> None:
    """Spin the node until SIGINT, SIGTERM or SIGHUP."""
    configure_transport(allow_network, use_shared_memory)
    received_signals: list[int] = []
    try:
        rclpy.init(args=["--ros-args", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise ValueError(f"ROS could not start with --ros-args {' '.join(ros_args)}: {error}") from None
    try:
        node, executor = create_node(), rclpy.get_global_executor()
        for name in node._parameter_overrides:  # ROS ignores a misspelt one, and its default may be unsafe
            validation.check_choice("parameter", name, node.get_parameters_by_prefix(""))
        if not allow_network:
            node.get_logger().info("restricted to loopback; pass --allow-network to reach other machines")
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, lambda received, _: received_signals.append(received))
        gc.freeze()  # a full collection of the imported objects would exceed sensor_timeout
        executor.add_node(node)
        try:
            while not received_signals:
                executor.spin_once(0.1)
        finally:
            node.on_shutdown()
            node.destroy_node()
    finally:
        rclpy.try_shutdown()
