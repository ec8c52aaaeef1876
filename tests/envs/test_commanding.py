"""External commands: the wrappers and the keyboard."""

import csv
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from helpers import GO1, HUSKY, LEGGED, actions, is_equal
from hypothesis import given
from hypothesis import strategies as st

import maniploco_agents
from maniploco_envs.commanding.trajectory_file import read_trajectory
from maniploco_envs.commanding.wrappers import CommandAction, Commanded, CommandVectorAction
from maniploco_envs.robots.legged_params import build_robot_params
from maniploco_envs.tasks.legged.command_filter import clamp_to_workspace

PRESS = "maniploco/LeggedPress-v0"
ROBOT_PARAMS = build_robot_params(GO1, GO1.robot)[0]


@pytest.fixture(scope="module")
def policy():
    return maniploco_agents.load("wholebody")


def repeat_command(env, command, steps):
    return [env.step(command) for _ in range(steps)][-1][-1]


@given(st.tuples(*[st.floats(-2, 2)] * 3))
def test_workspace_clamp_is_bounded_and_idempotent(point):
    x, y, z = clamped = clamp_to_workspace(point, ROBOT_PARAMS)
    assert math.hypot(x, y, z) <= 0.7 + 1e-9 and z >= -0.39 - 1e-9
    assert not (-0.2 < x < 0.3 - 1e-9 and abs(y) < 0.15 - 1e-9 and z < -0.02 - 1e-9)
    assert math.dist(clamp_to_workspace(clamped, ROBOT_PARAMS), clamped) < 0.05


def test_hand_tracks_command_and_clamping_is_reported(make, policy, engine):
    env = Commanded(make(LEGGED, engine=engine), policy)
    env.reset(seed=0)
    hand = env.unwrapped.batch.task.signal_buffer["hand_pos"][0]
    info = repeat_command(env, {"position": (0.4, -0.3, 0.0), "rpy": None, "vx": 0.4}, 100)
    assert math.dist(hand, (0.4, -0.3, 0.0)) < 0.03 and info["vx_error"] < 0.15 and not info["clamped"]
    assert repeat_command(env, {"position": (2.0, 0.0, 0.0), "vx": 0}, 100)["clamped"]
    assert math.dist(hand, (0.7, 0.0, 0.0)) < 0.05


def test_world_frame_goal_is_fixed_while_base_rotates(make, policy):
    env = Commanded(make(PRESS), policy, frame="world")
    env.reset(seed=0)
    (x, y, _), start = env.goal_frame()
    goal = (x + 0.5 * math.cos(start + 0.4), y + 0.5 * math.sin(start + 0.4), 0.6)
    env.step({"position": goal, "rpy": (0, 0, start + 0.4), "yaw_rate": 0.5})
    repeat_command(env, {}, 80)
    assert math.remainder(env.goal_frame()[1] - start, math.tau) > 0.6
    assert math.dist(env.unwrapped.batch.task.hand[0], goal) < 0.03


def test_policy_inputs_match_environment_observation(make, policy):
    env = Commanded(make(LEGGED), policy)
    env.reset(seed=0)
    for _ in range(30):
        observation, *_ = env.step({"position": (0.4, 0.2, 0.0), "vx": 0.3})
    for key in ("state", "legs_hint"):
        np.testing.assert_allclose(env.policy_runner._inputs[key][0], observation[key], atol=2e-3)


def test_invalid_commands_are_rejected_without_side_effects(make, policy):
    env = Commanded(make(LEGGED), policy)
    env.reset(seed=0)
    before = env.policy_runner.requests.copy()
    for command, message in (
        ({"vx": 0.5, "postion": (0, 0, 0)}, "did you mean 'position'"),
        ({"position": (0.5, 0)}, "must be 3 numbers"),
        ({"vx": math.nan}, "must be finite"),
        ({"hand_speed": 0}, "above 0"),
        ([0.5], "must be a dict"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(command)
    assert (env.policy_runner.requests == before).all()
    with pytest.raises(ValueError, match="legged environment"):
        Commanded(make(HUSKY), policy)
    with pytest.raises(ValueError, match="tracking policy"):
        Commanded(make(LEGGED), maniploco_agents.load("husky"))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_vector_wrapper_matches_single_wrapper(make, policy, mode):
    kwargs = {"engine": "mujoco", "max_episode_steps": 10}
    vector_env = CommandVectorAction(make(PRESS, 2, autoreset_mode=mode, **kwargs), policy)
    single_env = CommandAction(make(PRESS, **kwargs), policy)
    assert is_equal(vector_env.reset(seed=3)[0][1], single_env.reset(seed=4)[0])
    for _ in range(2):
        for action in actions(vector_env.action_space, 2):
            (observations, rewards, _, truncated, infos) = vector_env.step(action)
            (last, reward, *_) = single_env.step(action[1])
            assert observations in vector_env.observation_space and rewards[1] == pytest.approx(reward, abs=1e-4)
        assert truncated.all()
        np.testing.assert_allclose(infos["final_obs"][1] if mode == "SameStep" else observations[1], last, atol=1e-4)
        if mode != "SameStep":
            observations = (
                vector_env.step(action) if mode == "NextStep" else vector_env.reset(options={"reset_mask": truncated})
            )[0]
        assert is_equal(observations[1], single_env.reset()[0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("ending", ["timeout", "divergence"])
def test_vector_wrapper_matches_the_single_one_when_an_episode_ends_mid_action(make, policy, mode, ending):
    def diverge_at_step_7(env):
        def step():
            physics_step()
            if ending == "divergence" and next(steps) == 7:
                env.unwrapped.batch.buffers.state["base_pos"][-1] = np.nan

        physics, steps = env.unwrapped.batch.physics, itertools.count(1)
        physics_step, physics.step = physics.step, step
        return env

    kwargs = {"engine": "mujoco", "max_episode_steps": 7 if ending == "timeout" else 100}
    envs = diverge_at_step_7(make(PRESS, 2, autoreset_mode=mode, **kwargs))
    vector_env = CommandVectorAction(gym.wrappers.vector.TransformReward(envs, lambda reward: 2 * reward + 1), policy)
    env = diverge_at_step_7(make(PRESS, **kwargs))
    single_env = CommandAction(gym.wrappers.TransformReward(env, lambda reward: 2 * reward + 1), policy)
    vector_env.reset(seed=3), single_env.reset(seed=4)
    for action in actions(vector_env.action_space, 2):
        observations, *outcomes, infos = vector_env.step(action)
        observation, *outcome, info = single_env.step(action[1])
        assert [each[1] for each in outcomes] == pytest.approx(outcome, abs=1e-4)
    assert outcome[1:] == [ending == "divergence", ending == "timeout"] and 1.5 < outcome[0] < 2.5
    if mode == "SameStep":
        observations, infos = infos["final_obs"], infos["final_info"]
    np.testing.assert_allclose(observations[1], observation, atol=1e-4)
    assert {key: infos[key][1] for key in info} == pytest.approx(info, abs=1e-2)
    if mode == "NextStep":
        observations, rewards, *_ = vector_env.step(action)
        assert is_equal(observations[1], single_env.reset()[0]) and rewards[1] == 0


def test_servoing_from_the_command_line(cli):
    assert json.loads(cli("play", "wholebody", "--servo", "--json")[1])["success"] == 1


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_real_key_presses_drive_the_robot(tmp_path):
    demo = tmp_path / "demo.csv"

    def wait_for_last_row(column, condition):
        deadline = time.monotonic() + 90
        while True:
            rows = list(csv.DictReader(demo.read_text().split("\n")[:-1])) if demo.exists() else []
            if rows and condition(float(rows[-1][column])):
                return
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.05)

    def send_input(*args):
        subprocess.run(["xdotool", *args], env=environment, check=True)

    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        environment = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        command = [
            sys.executable,
            "-m",
            "maniploco_agents",
            "play",
            "wholebody",
            "--teleop",
            "--json",
            "--record",
            demo,
        ]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        try:
            wait_for_last_row("t", lambda t: t > 0.1)
            send_input("mousemove", "200", "200", "keydown", "Up", "keydown", "a")
            wait_for_last_row("y", lambda y: y > 0.2)
            send_input("keyup", "Up", "keyup", "a", "key", "space")
            wait_for_last_row("gripper", lambda closed: not closed)
            wait_for_last_row("vx", lambda vx: vx == 0)
            send_input("keydown", "q")  # a slow window can miss a tap
            scores = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
            server.terminate()
    recorded = read_trajectory(demo)
    assert scores["survival"] == 1 and scores["episode_length"] == len(recorded.times) - 1
    assert recorded.channels["vx"].max() == 0.5 and recorded.channels["vx"][-1] == 0
