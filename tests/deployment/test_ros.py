"""The nodes as separate processes, over real ROS 2 topics on loopback.

Stop latency is checked on a simulated clock in test_controllers.py, and timed by benchmarks/ros.py.
"""

import math
import os
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from helpers import HUSKY, fields

pytest.importorskip("rclpy", reason="needs the extra [ros], which `make test` installs on Linux")

from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from ros_rig import Rig
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool, Float64, Float64MultiArray

from maniploco_envs.deployment.ros import transport

BLOCKED_MODULES = ("torch", "stable_baselines3", "pybullet", "mujoco", "scipy", "onnx", "psutil", "matplotlib")
MINIMAL_INSTALL_SCRIPT = f"""
import runpy, sys
class Blocker:
    def find_spec(self, name, *_):
        if name in {BLOCKED_MODULES}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Blocker())
runpy.run_module("maniploco_agents", run_name="__main__")
"""
# `make test-robot` names the command of a real light install.
ROBOT_COMMAND = (
    [os.environ["ROBOT_COMMAND"]] if "ROBOT_COMMAND" in os.environ else [sys.executable, "-c", MINIMAL_INSTALL_SCRIPT]
)
# A busy machine must not look like a failed sensor.
LONG_TIMEOUT_ARGS = ("--ros-args", "-p", "sensor_timeout:=1.0", "-p", "emergency_stop_timeout:=5.0")
SIM_TIME = ("-p", "use_sim_time:=true")
SOURCED_ROS = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}  # as its setup file exports


def assert_loopback_only(rig):
    for process in rig.processes.values():
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections("udp")} == {"127.0.0.1"}


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        yield rig


@pytest.fixture
def start(rig, cli, tmp_path):
    def start(task, *parameters):
        assert cli("export", task, "--out", tmp_path / "policy.onnx")[0] == 0
        rig.start(
            "ros-policy",
            tmp_path / "policy.onnx",
            *LONG_TIMEOUT_ARGS,
            *parameters,
            command=ROBOT_COMMAND,
            env=SOURCED_ROS,
        )
        rig.start("ros-simulator", task, "--seed", 3, "--ros-args", *parameters, env=SOURCED_ROS)

    return start


def test_husky_halts_on_sensor_timeout_then_picks(rig, start):
    start("husky", "-p", "odometry_topic:=wheels/odom", *SIM_TIME)
    command_types = {
        "cmd_vel": TwistStamped,
        "forward_position_controller/commands": Float64MultiArray,
        "gripper/command": Float64,
    }
    for topic, message_type in command_types.items():
        rig.listen(topic, message_type)
    rig.wait(lambda: len(rig.ground_truths()) > 5 and rig.state)
    assert rig.state == "disarmed" and not rig.last_messages["cmd_vel"]
    node = psutil.Process(rig.processes["ros-policy"].pid)
    assert not any("/fast" in each.path and "_port" in each.path for each in node.memory_maps())
    assert_loopback_only(rig)

    # Another publisher's `false` must not clear a latched `true`.
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    latched_stop = rig.create_publisher("platform/emergency_stop", Bool, qos)
    latched_stop.publish(Bool(data=True))
    rig.wait(lambda: latched_stop.get_subscription_count() == 3)
    rig.pause(2.0)
    rig.emergency.publish(Bool(data=False))
    rig.pause(0.5)
    assert rig.call("policy/enable", True).message == "the emergency stop is pressed"
    latched_stop.publish(Bool(data=False))

    rig.enable()
    rig.wait(lambda: rig.ground_truths()[-1]["speed"] > 0.1)
    rig.call("simulator/sensors", False)
    rig.wait(lambda: "stale" in rig.state and abs(rig.ground_truths()[-1]["speed"]) < 0.01)
    assert "stale" in rig.call("policy/enable", True).message
    rig.pause(1.0)
    assert rig.last_messages["cmd_vel"][-1][1].header.stamp.sec < 1000  # simulated time
    message_counts = [len(rig.last_messages[topic]) for topic in command_types]
    rig.pause(1.0)
    assert [len(rig.last_messages[topic]) for topic in command_types] == message_counts

    rig.call("simulator/sensors", True)
    outcome = rig.pick()
    assert outcome["is_success"] and outcome["gripping"] and outcome["state"] == "stopped: the object is picked"


def test_quadruped_tracks_commands_and_damps_legs_on_stop(rig, start):
    start("wholebody")
    rig.enable()
    errors = rig.walk(0.5, 0.0, (0.45, -0.2, 0.15), 4.0)
    assert rig.state == "running" and errors["speed_error"] < 0.2 and errors["hand_error"] < 0.06
    rig.wait(lambda: rig.emergency.publish(Bool(data=True)) or "emergency" in rig.state)
    rig.wait(lambda: rig.ground_truths()[-1]["base_pos"][2] < 0.15)

    rig.wait(lambda: rig.emergency.publish(Bool(data=False)) or rig.call("policy/enable", True).success)
    rig.wait(lambda: rig.state == "ramping")
    assert rig.seconds_to_stop("wholebody", lambda: rig.kill("ros-simulator")) < math.inf and "stale" in rig.state


def test_simulator_stamps_images_with_the_wall_clock_by_default(rig):
    rig.listen("image_raw", Image)
    rig.start("ros-simulator", "husky", "--ros-args", "-p", "image_width:=64")
    start_time = time.time()
    rig.wait(lambda: len(rig.last_messages["image_raw"]) > 2)
    image = rig.last_messages["image_raw"][-1][1]
    assert start_time < image.header.stamp.sec + 1e-9 * image.header.stamp.nanosec < time.time()
    assert image.width == 64 and len(image.data) == 3 * 64 * image.height and np.ptp(image.data) > 50


def test_estimator_node_detects_object_in_simulated_images(rig, make, tmp_path):
    rig.listen("object_pose", PoseStamped)
    rig.listen("camera_info", CameraInfo)
    rig.listen("/clock", Clock, 1000)
    rig.start("ros-estimator", "bottle", command=ROBOT_COMMAND, env=SOURCED_ROS)
    rig.start("ros-simulator", "husky", "--env", "object=bottle", "--ros-args", "-p", "image_width:=512", *SIM_TIME)
    rig.wait(lambda: len(rig.last_messages["object_pose"]) > 5 and len(rig.last_messages["/clock"]) > 200)
    times = [each.clock.sec + 1e-9 * each.clock.nanosec for _, each in rig.last_messages["/clock"]]
    assert np.mean(np.diff(times) > 0.015) < 0.03  # after rendering an image, it publishes every 10 ms step
    env, message = make(HUSKY, object="bottle"), rig.last_messages["object_pose"][-1][1]
    expected, estimated = fields(env, env.reset(seed=0)[0])["object_in_base"], message.pose.position
    assert (
        message.header.frame_id == "base_link" and math.dist((estimated.x, estimated.y, estimated.z), expected) < 0.06
    )
    info = rig.last_messages["camera_info"][-1][1]
    np.testing.assert_array_equal(info.r.reshape(3, 3), np.eye(3))
    np.testing.assert_array_equal(info.p.reshape(3, 4), np.c_[info.k.reshape(3, 3), np.zeros(3)])
    assert_loopback_only(rig)

    publisher, log = rig.create_publisher("image_raw", Image), tmp_path / "ros-estimator.log"
    rig.kill("ros-simulator")
    invalid = Image(header=info.header, encoding="yuv422")
    rig.wait(lambda: publisher.publish(invalid) or rig.pause(0.2) or "unknown image encoding" in log.read_text())
    rig.pause(1.0)
    assert rig.processes["ros-estimator"].poll() is None


@pytest.mark.parametrize("allow_network", [False, True])
def test_inherited_discovery_settings_apply_only_with_allow_network(monkeypatch, allow_network):
    inherited = SOURCED_ROS | dict.fromkeys(transport.PEER_VARIABLES, "inherited")
    monkeypatch.setattr(os, "environ", dict(inherited))
    transport.configure_transport(allow_network, use_shared_memory=False)
    assert [os.environ.get(name) == value for name, value in inherited.items()] == [allow_network] * len(inherited)


def test_stop_latched_before_start_up_blocks_enable(rig, start):
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    rig.create_publisher("platform/emergency_stop", Bool, qos).publish(Bool(data=True))
    start("wholebody")
    rig.wait(lambda: rig.state and len(rig.ground_truths()) > 20)
    assert rig.call("policy/enable", True).message == "the emergency stop is pressed"


def test_unknown_parameter_is_rejected(rig):
    rig.start("ros-estimator", "cube", "--ros-args", "-p", "image_topik:=left", command=ROBOT_COMMAND)
    with pytest.raises(RuntimeError, match=r"unknown parameter 'image_topik' \(did you mean 'image_topic'"):
        rig.wait(lambda: False)
