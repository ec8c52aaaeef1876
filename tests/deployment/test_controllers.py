"""The robots' controllers, on a simulated clock and without ROS."""

import json
import math
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import onnx
import pytest
from control_loop import ControlLoop
from helpers import HUSKY

import maniploco_agents
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.inference.export import export
from maniploco_agents.runs.config import resolve
from maniploco_envs.deployment.controller import ControllerConfig
from maniploco_envs.deployment.husky import HuskyController
from maniploco_envs.deployment.odometry import OdometryHistory
from maniploco_envs.deployment.policy import ExportedPolicy
from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses
from maniploco_envs.perception.estimator import SHIPPED, load_estimator
from maniploco_envs.tasks.husky.object_tracking import Head

GOAL = [0.45, 0.2, 0.15]


@pytest.fixture(scope="module")
def policy_paths(tmp_path_factory):
    paths = {task: tmp_path_factory.mktemp("exports") / f"{task}.onnx" for task in ("husky", "wholebody")}
    for task, path in paths.items():
        export(maniploco_agents.load(task), path)
    return paths


@pytest.fixture
def create_loop():
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(closing(ControlLoop(*args, **kwargs)))


@pytest.fixture(params=["husky", "wholebody"])
def loop(request, policy_paths, create_loop):
    return create_loop(policy_paths[request.param])


def export_with_keywords(path, **tables):
    """Export the shipped quadruped policy as if its run had these `env` and `train_env` tables."""
    agent = maniploco_agents.load("wholebody")
    agent.config = replace(agent.config, **tables)
    export(agent, path)
    return path


husky, quadruped = (pytest.mark.parametrize("loop", [task], indirect=True) for task in ("husky", "wholebody"))


def test_disarmed_controller_has_no_output_and_enable_requires_sensors(loop):
    assert "no message received for joint" in loop.controller.enable(0.0)
    loop.run(0.5)
    assert loop.controller.state == "disarmed" and not loop.commands


@pytest.mark.parametrize("sensor_name", ["joints", "imu", "contact"])
def test_sensor_timeout_stops_robot_until_enabled(loop, sensor_name):
    loop.start()
    loop.muted_inputs = {sensor_name}
    loop.run(0.18)
    assert loop.is_halted() and "stale" in loop.controller.reason
    assert "stale" in loop.controller.enable(loop.now)
    loop.muted_inputs = set()
    last = loop.run(2)[-1]
    assert loop.is_halted() and abs(last["speed"]) < 0.05
    assert loop.is_husky or last["base_pos"][2] < 0.15


@pytest.mark.parametrize("value", [math.nan, math.inf, 90.0])
def test_invalid_joint_position_stops_robot_immediately(loop, value):
    loop.start()
    name = loop.robot.joint_names[1]
    loop.controller.read_joints([name], [value], [0.0], loop.now)
    loop.run(0.03)
    assert loop.is_halted() and name in loop.controller.reason
    assert all(np.isfinite(part).all() for command in loop.commands for part in command if part is not None)


def test_emergency_stop_holds_until_released_and_enabled(loop):
    loop.start()
    loop.is_stop_pressed = True
    loop.run(1.5)
    assert loop.is_halted() and "emergency stop is pressed" in loop.controller.enable(loop.now)
    loop.is_stop_pressed = False
    loop.run(0.2)
    assert loop.is_halted()
    loop.start()


def test_enable_requires_emergency_stop_message(loop):
    loop.muted_inputs = {"emergency stop"}
    loop.run(0.5)
    assert "no message received for the emergency stop" in loop.controller.enable(loop.now)


def test_emergency_stop_timeout_stops_robot_and_tolerates_one_hertz(loop):
    loop.enable()
    loop.muted_inputs = {"emergency stop"}
    assert 1.1 < loop.run_until_stopped(3) < 1.6
    assert loop.is_halted() and "emergency_stop_timeout=1.5" in loop.controller.reason


def test_optional_emergency_stop_is_still_obeyed(policy_paths, task, create_loop):
    loop = create_loop(policy_paths[task], require_emergency_stop=False)
    loop.muted_inputs = {"emergency stop"}
    loop.start()
    loop.controller.read_emergency_stop(True, loop.now)
    assert loop.controller.reason == "the emergency stop is pressed"


def test_output_ends_after_halt(loop):
    loop.start()
    loop.controller.stop("requested")
    loop.commands.clear()
    loop.run(loop.controller.halt_seconds + 0.05)
    assert loop.is_halted() and loop.last_output is None
    assert all(command is None for command in map(loop.controller.tick, loop.now + np.arange(1, 500) / 50))


@husky
def test_stopped_husky_does_not_pull_back_jogged_arm(loop):
    loop.start()
    loop.controller.stop("requested")
    jogged = loop.robot.state["joint_pos"][:6] + np.eye(6)[5]
    loop.robot.apply_command(arm=jogged)
    loop.run(1.5)
    np.testing.assert_allclose(loop.robot.state["joint_pos"][:6], jogged, atol=0.02)


@pytest.mark.parametrize(("jump", "reason"), [(2.0, "control loop stalled"), (-0.5, "clock jumped back")])
def test_clock_discontinuity_stops_robot(loop, jump, reason):
    loop.start()
    loop.robot.steps += round(jump * 100)
    loop.deliver_inputs()
    loop.commands.append(loop.controller.tick(loop.now))
    assert loop.is_halted() and reason in loop.controller.reason


CONTACT_FAULTS = {
    "offset": lambda contacts, rng: np.multiply(contacts, 100) + 20,
    "zero": lambda contacts, rng: [0] * 4,
    "one foot high": lambda contacts, rng: [1, *contacts[1:]],
    "one foot low": lambda contacts, rng: [0, *contacts[1:]],
    "noise": lambda contacts, rng: rng.normal(size=4),
}


@quadruped
@pytest.mark.parametrize("fault", CONTACT_FAULTS)
@pytest.mark.parametrize("seconds_after_enable", [2.4, 4.0])
def test_implausible_foot_contact_stops_robot_while_upright(loop, fault, seconds_after_enable):
    loop.enable()
    loop.run(seconds_after_enable)
    rng = np.random.default_rng(0)
    loop.get_contacts = lambda: CONTACT_FAULTS[fault](loop.robot.contacts, rng)
    assert loop.run_until_stopped(3) < 1.1 and "foot contact is implausible" in loop.controller.reason
    assert np.abs(g.to_rpy(loop.robot.base[1])[:2]).max() < 0.3


@pytest.mark.parametrize("is_per_sensor", [False, True])
def test_contact_threshold_converts_raw_force(policy_paths, task, create_loop, is_per_sensor):
    offsets = np.array([20.0, 60.0, 5.0, 40.0][: 2 if task == "husky" else 4])
    loop = create_loop(policy_paths[task], contact_threshold=(offsets + 10).tolist() if is_per_sensor else 70)
    get_flags = loop.get_contacts
    loop.get_contacts = lambda: np.multiply(get_flags(), 100) + offsets
    loop.start()
    last = loop.run(6)[-1]
    assert last["is_success"] if loop.is_husky else loop.controller.state == "running"


@husky
@pytest.mark.parametrize(("reading", "reason"), [(20, "m from the object"), (0, "without contact")])
def test_implausible_finger_contact_stops_husky(loop, reading, reason):
    loop.get_contacts = lambda: [reading] * 2
    loop.enable()
    loop.run_until_stopped(16)
    assert "finger contact is implausible" in loop.controller.reason and reason in loop.controller.reason


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"contact_threshold": [1.0] * 3}, "contact_threshold must be one number or 2"),
        ({"contact_threshold": "high"}, "contact_threshold must be a finite number"),
        ({"require_emergency_stop": "false"}, "require_emergency_stop must be true or false"),
        ({"emergency_stop_timeout": math.inf}, "emergency_stop_timeout must be a finite number"),
    ],
)
def test_invalid_config_names_parameter(policy_paths, config, message):
    with pytest.raises(ValueError, match=message):
        HuskyController(ExportedPolicy(policy_paths["husky"]), ControllerConfig(**config))


@pytest.mark.parametrize("source", ["env", "train_env", "file without command_ranges"])
def test_command_limits_come_from_export(tmp_path, create_loop, source):
    commands = {"vx": [0.1, 0.2], "yaw_rate": [0.1, 0.3], "mirror_yaw_rate": True, "l": [0.3, 0.4]}
    table = "train_env" if source == "train_env" else "env"
    path = export_with_keywords(tmp_path / "policy.onnx", **{table: {"commands": commands}})
    if source == "file without command_ranges":
        model = onnx.load(path)
        model.metadata_props.remove(next(each for each in model.metadata_props if each.key == "command_ranges"))
        onnx.save(model, path)
    loop = create_loop(path)
    loop.enable()
    loop.controller.read_goal([0.5, 0.0, 0.5, 1, 0, 0, 0], loop.now)
    loop.run(4)
    observation_buffer = loop.controller.policy.observation_buffer
    assert np.linalg.norm(observation_buffer["goal_pos"]) == pytest.approx(0.4)
    for loop.twist, expected in (((0.9, -1.0), (0.2, -0.3)), ((0.0, 0.0), (0.0, 0.0)), ((-1.0, 1.0), (0.0, 0.3))):
        loop.run(0.1)
        np.testing.assert_allclose(observation_buffer["speed_command"], expected)


@pytest.mark.parametrize("table", ["env", "train_env"])
def test_export_and_commands_have_training_gains(tmp_path, create_loop, table):
    keywords = {"gains": {"leg_kp": 33}}
    loop = create_loop(export_with_keywords(tmp_path / "policy.onnx", **{table: keywords}), env_keywords=keywords)
    loop.enable()
    loop.run(0.1)
    assert loop.controller.policy.metadata["gains"]["FL_calf_joint"]["kp"] == 33
    assert (loop.commands[-1].kp[6:] == 33).all()


@husky
def test_odometry_timeout_tolerates_one_lost_message(loop):
    loop.start()
    loop.muted_inputs = {"odometry"}
    assert 0.11 < loop.run_until_stopped(1) < 0.17 and "odometry is stale" in loop.controller.reason


@pytest.mark.parametrize(("gyroscope_rate", "expected_yaw"), [(None, 1.0), (0.6, 0.6)])
def test_gyroscope_corrects_skid_in_wheel_odometry(gyroscope_rate, expected_yaw):
    history = OdometryHistory()
    for time in np.linspace(1, 2, 21):
        if gyroscope_rate:
            history.add_yaw_rate(gyroscope_rate)
        history.add_odometry((g.ZERO, g.from_yaw(time - 1)), 0.0, 1.0, time, time)
    for seconds in (0.525, 1.0, 1.04):  # between samples, at the newest, and past it
        assert g.to_rpy(history.get_pose(1 + seconds)[1])[2] == pytest.approx(seconds * expected_yaw, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_pick_verdict_matches_simulator(policy_paths, create_loop, seed):
    loop = create_loop(policy_paths["husky"], seed)
    loop.muted_inputs, loop.object_delay = {"imu"} if seed % 2 else set(), 10
    loop.run(seed / 60)  # shifts the controller's steps against the task's
    loop.enable()
    while loop.controller.is_moving:
        assert not loop.run(0.01)[-1]["is_success"] or not loop.controller.is_moving  # it stops within the episode
    last = loop.run(1)[-1]
    assert loop.controller.reason == "the object is picked" and last["is_success"] and last["gripping"]


@pytest.mark.parametrize(("seed", "name"), [(1_000_000, "cube"), (1_000_001, "ball")])
def test_pick_verdict_by_camera_matches_simulator(policy_paths, create_loop, seed, name):
    loop, estimator, head = create_loop(policy_paths["husky"], seed, {"object": name}), load_estimator(SHIPPED), Head()
    loop.muted_inputs, robot, controller = {"object"}, loop.robot, loop.controller
    while controller.state != "stopped" and loop.now < 20:
        camera, stamp = head.camera.scaled(512), loop.now
        detection = estimator.estimate(robot.batch.display.capture(0, camera), camera.intrinsics, name)
        loop.run(0.1)  # the estimator's latency
        if detection:
            controller.read_object(pos := poses.apply(camera.pose, g.vec(np.array(detection.pos))), stamp, loop.now)
            head.turn(pos, 0.1)
        if controller.state == "disarmed":
            controller.enable(loop.now)
    last = loop.run(1)[-1]
    assert controller.reason == "the object is picked" and last["is_success"] and last["gripping"]


@husky
@pytest.mark.parametrize("object_delay", [0, 25])
def test_husky_picks_within_speed_limits_and_holds_grasp(loop, object_delay):
    loop.object_delay = object_delay
    loop.start()
    last = loop.run(8)[-1]
    assert last["is_success"] and loop.controller.reason == "the object is picked"
    assert last["gripping"] and last["lift_height"] > 0.1 and loop.is_halted()
    speeds, yaw_rates, arms, _ = map(
        np.array, zip(*(each for each in loop.commands if each.arm is not None), strict=True)
    )
    assert np.abs(speeds).max() <= 1 and np.abs(yaw_rates).max() <= 1
    assert 0 < np.abs(np.diff(arms, axis=0)).max() * loop.controller.rate <= math.pi + 1e-9


@husky
def test_husky_uses_odometry_until_object_timeout(loop):
    loop.run(0.2)
    loop.controller.enable(loop.now)
    loop.muted_inputs = {"object"}
    loop.run(1.5)
    estimated = loop.controller.sensors["object_in_base"]
    assert math.hypot(*loop.robot.base[0][:2]) > 0.4
    assert loop.controller.state == "running" and math.dist(estimated, loop.robot.sensors["object_in_base"]) < 0.1
    loop.run(0.7)
    assert loop.is_halted() and "object's pose is stale" in loop.controller.reason


@husky
def test_stop_before_first_action_outputs_halt_command(loop):
    loop.enable()
    loop.controller.stop("requested")
    assert loop.controller.tick(loop.now) == (0.0, 0.0, None, None)


@husky
def test_husky_refuses_start_outside_workspace(loop):
    loop.run(0.2)
    loop.controller.read_joints(["shoulder_lift"], [-3.0], [0.0], loop.now)
    assert "arm is far from" in loop.controller.enable(loop.now)


@pytest.mark.parametrize("arm_action", ["delta", "position"])
def test_exported_residual_policy_starts_from_the_controller(create_loop, tmp_path, arm_action):
    agent = build_untrained_agent(resolve("wholebody", algo="ppo-residual", env={"arm_action": arm_action}))
    export(agent, tmp_path / "policy.onnx")
    loop = create_loop(tmp_path / "policy.onnx")
    loop.start()
    loop.twist = (0.5, 0.0)
    loop.controller.read_goal([*GOAL, 1, 0, 0, 0], loop.now)
    states = loop.run(4)[-100:]
    assert np.mean([each["speed"] for each in states]) == pytest.approx(0.5, abs=0.1)
    assert np.mean([math.dist(each["hand_pos"], GOAL) for each in states]) < 0.04


@quadruped
def test_quadruped_ramps_to_stance_then_tracks_commands(loop):
    assert loop.run(2)[-1]["base_pos"][2] < 0.15
    initial_joint_pos = loop.robot.state["joint_pos"].copy()
    loop.controller.enable(loop.now)
    assert loop.run(2.2)[-1]["base_pos"][2] > 0.25 and loop.controller.state == "ramping"
    targets = np.array([command.position for command in loop.commands])
    assert np.abs(targets[0] - initial_joint_pos).max() < 0.1 and np.abs(np.diff(targets, axis=0)).max() * 50 < 2

    loop.twist = (5.0, 0.3)
    loop.controller.read_goal([*GOAL, 1, 0, 0, 0], loop.now)
    ground_truths = loop.run(6)[-200:]
    assert np.mean([each["speed"] for each in ground_truths]) == pytest.approx(0.9, abs=0.15)  # the limit, not the 5
    assert np.mean([each["yaw_rate"] for each in ground_truths]) == pytest.approx(0.3, abs=0.15)
    assert np.mean([math.dist(each["hand_pos"], GOAL) for each in ground_truths]) < 0.04
    robot, targets = loop.robot.task.scene.robot, np.array([command.position for command in loop.commands])
    assert (robot.get_joint_values("lower") <= targets).all() and (targets <= robot.get_joint_values("upper")).all()
    assert (np.abs(np.diff(targets, axis=0)) * 50 <= robot.get_joint_values("speed") + 1e-9).all()

    loop.muted_inputs = {"twist"}
    assert abs(np.mean([each["speed"] for each in loop.run(2.5)[-50:]])) < 0.05 and loop.controller.state == "running"


@pytest.mark.parametrize(("seed", "speed"), [(1, 0.5), (7, 0.9)])
def test_quadruped_stands_up_with_its_feet_behind_its_hips(create_loop, tmp_path, seed, speed):
    export(maniploco_agents.load("wholebody"), tmp_path / "policy.onnx")
    loop = create_loop(tmp_path / "policy.onnx", seed)
    loop.twist = (speed, 0.0)
    loop.start()
    loop.controller.stop("requested")
    loop.run(2)
    assert loop.robot.state["joint_pos"][[7, 10]].min() > 1.5  # the front thighs point backward
    loop.start()


@quadruped
def test_quadruped_goal_avoids_trunk_and_tilt_stops_robot(loop):
    loop.start()
    loop.controller.read_goal([0.1, 0.0, -0.2, 1, 0, 0, 0], loop.now)
    x, y, z = loop.run(3)[-1]["hand_pos"]
    assert x > 0.25 or abs(y) > 0.13 or z > -0.07
    loop.controller.read_imu([math.cos(0.6), math.sin(0.6), 0, 0], [0, 0, 0], loop.now)
    assert loop.controller.reason == "the robot has tipped over"


def test_exported_policy_matches_agent(policy_paths, make):
    env, agent, policy = make(HUSKY).unwrapped, maniploco_agents.load("husky"), ExportedPolicy(policy_paths["husky"])
    observation, _ = env.reset(seed=0)
    for step in range(25):
        policy.task.observation_buffer[:] = env.batch.task.observation_buffer
        action = agent.predict(observation)[0]
        np.testing.assert_allclose(policy.compute_action(step == 0), env.batch.pack_action(action, ()), atol=1e-4)
        observation, *_ = env.step(action)


def test_incompatible_file_is_refused(policy_paths, tmp_path):
    path, model = tmp_path / "other.onnx", onnx.load(policy_paths["husky"])
    (entry,) = (each for each in model.metadata_props if each.key == "fields")
    entry.value = json.dumps({"state": json.loads(entry.value)["state"][::-1]})
    onnx.save(model, path)
    with pytest.raises(ValueError, match=r"fields of .* export the policy again"):
        ExportedPolicy(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="not a usable ONNX file"):
        ExportedPolicy(path)
    with pytest.raises(ValueError, match="joint_names must be 8 different names"):
        HuskyController(ExportedPolicy(policy_paths["husky"]), ControllerConfig(["a", "b"]))


def test_terrain_policy_walks_backward_and_sideways(tmp_path, create_loop):
    export("wholebody-terrain", path := tmp_path / "terrain.onnx")
    loop = create_loop(path, env_keywords={"engine": "mujoco"})
    loop.start()
    loop.twist, loop.sideways_speed = (-0.3, 0.0), 2.0
    loop.run(1)
    start = loop.robot.base
    loop.run(2)
    x, y, _ = poses.apply(poses.invert(start), loop.robot.base[0])
    assert -0.9 < x < -0.3 and 0.35 < y < 1.1  # the sideways speed is clipped to 0.4 m/s


def test_world_goal_and_posture_reach_the_observation_and_need_odometry(tmp_path, create_loop):
    keywords = {"goal_frame": "world", "commands": {"height": [0.25, 0.33], "pitch": [-0.1, 0.1]}}
    export(build_untrained_agent(resolve("wholebody", env=keywords)), path := tmp_path / "world.onnx")
    loop = create_loop(path, env_keywords={"engine": "mujoco"})
    loop.enable()
    loop.run(3)
    observation = loop.controller.policy.observation_buffer
    assert loop.controller.state == "running" and not observation["clock"].any()
    pos, quat = loop.robot.base
    goal = poses.apply(((pos[0], pos[1], 0.0), g.from_yaw(g.to_rpy(quat)[2])), (1.03, -0.5, 0.64))
    loop.controller.read_goal([*goal, *quat], loop.now)
    loop.controller.read_posture([0.1, 0.05], loop.now)
    loop.run(0.1)
    assert observation["target_pos"] == pytest.approx([1.0, -0.5, 0.2], abs=0.02)
    assert (observation["height_command"], observation["pitch_command"]) == pytest.approx((0.25, 0.05))
    loop.muted_inputs.add("odometry")
    assert loop.run_until_stopped(1) < 0.2 and "odometry" in loop.controller.reason
