"""Sideways and posture commands, and goals in the world frame."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import LEGGED_V1, fields

from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_agents.inference.playback import play
from maniploco_agents.runs.config import resolve
from maniploco_envs.commanding.demonstrations import read_demonstration
from maniploco_envs.commanding.teleop import KeyMapper
from maniploco_envs.commanding.wrappers import Commanded
from maniploco_envs.math import geometry as g
from maniploco_envs.physics.pybullet.client import pb

FULL_COMMANDS = {"vy": [-0.3, 0.4], "height": [0.24, 0.34], "pitch": [-0.2, 0.25]}
ZERO_ACTION = {"arm": np.zeros(6), "legs": np.zeros(12)}


def create_recording_policy(**keywords):
    """Return a policy that stands still, as if trained with `keywords`, and the list of its inputs."""
    inputs = []

    def predict(observation, *_):
        inputs.append({key: values[0].copy() for key, values in observation.items()})
        return {key: values[None] for key, values in ZERO_ACTION.items()}, None

    return SimpleNamespace(predict=predict, env_description={"id": LEGGED_V1, "keywords": keywords}), inputs


def test_optional_commands_have_keys_errors_and_rewards_of_their_own(make):
    commands = {"vx": -0.3, "vy": 0.2, "yaw_rate": 0, "height": 0.25, "pitch": 0.15, "stand": 0}
    env, plain_env = make(LEGGED_V1, engine="mujoco", commands=commands), make(LEGGED_V1, engine="mujoco")
    env.reset(seed=0)
    for _ in range(40):
        observation, *_, info = env.step(ZERO_ACTION)
    new_keys = observation.keys() - plain_env.observation_space.keys()
    assert {key: observation[key].item() for key in new_keys} == pytest.approx(
        {"vy_command": 0.2, "height_command": 0.25, "pitch_command": 0.15}
    )
    state = env.unwrapped.robot_state
    _, pitch, yaw = g.to_rpy(g.quat(state["base_quat"]))
    vy = state["base_lin_vel"] @ (-math.sin(yaw), math.cos(yaw), 0)
    expected = abs(vy - 0.2), abs(state["base_pos"][2] - 0.25), abs(pitch - 0.15)
    assert (info["vy_error"], info["height_error"], info["pitch_error"]) == pytest.approx(expected)
    assert info["reward/height"] == pytest.approx(2 * 0.02 / (0.02 + expected[1]))
    assert "vy_error" not in plain_env.reset(seed=0)[1]


def test_sideways_command_alone_runs_the_gait_clock(make):
    env = make(LEGGED_V1, engine="mujoco", commands={"vx": 0, "vy": 0.2, "yaw_rate": 0, "stand": 0})
    env.reset(seed=0)
    assert [fields(env, env.step(ZERO_ACTION)[0])["clock"][2] for _ in range(4)][-1] == 1


def test_update_options_cannot_add_an_observation_key(make):
    env = make(LEGGED_V1, engine="mujoco")
    with pytest.raises(ValueError, match="cannot add or remove the observation key 'vy_command'"):
        env.unwrapped.update_options(commands={"vy": [0, 1]})


def test_world_goal_stays_fixed_and_no_velocity_is_observed(make):
    env = make(LEGGED_V1, engine="mujoco", goal_frame="world", commands={"distance": 1.5})
    env.reset(seed=0)
    batch = env.unwrapped.batch
    (start_pos, start_quat), origin = batch.task.get_marker_poses(batch.buffers, 0)[0], batch.task.get_goal_frame(0)[0]
    assert math.dist(start_pos[:2], origin[:2]) == pytest.approx(1.5)
    env.unwrapped.apply_push((0.8, 0.5, 1.0))
    for _ in range(40):
        observation, *_, info = env.step(ZERO_ACTION)
    pos, quat = batch.task.get_marker_poses(batch.buffers, 0)[0]
    state = env.unwrapped.robot_state
    assert math.dist(batch.task.get_goal_frame(0)[0], origin) > 0.05
    assert pos + quat == pytest.approx(start_pos + start_quat)
    assert info["ee_position_error"] == pytest.approx(math.dist(state["ee_pos"], pos)) and not info["arrived"]
    assert not fields(env, observation)["speed_command"].any()
    assert np.linalg.norm(fields(env, observation)["goal_pos"]) < 0.7 < observation["world_goal"][9]


def test_commanded_passes_and_clamps_the_policys_commands(make):
    policy, inputs = create_recording_policy(commands=FULL_COMMANDS | {"vx": [-0.6, 0.5]})
    env = Commanded(make(LEGGED_V1, engine="mujoco"), policy)
    assert {"vy", "height", "pitch"} <= env.action_space.keys()
    env.reset(seed=0)
    for _ in range(2):
        *_, info = env.step({"vx": -0.5, "vy": -0.9, "height": 0.26, "pitch": 0.1})
    observed = [inputs[-1][f"{name}_command"].item() for name in FULL_COMMANDS]
    assert observed == pytest.approx([-0.3, 0.26, 0.1]) and info["clamped"]
    assert fields(env, inputs[-1])["speed_command"][0] == -0.5


@pytest.mark.parametrize(
    ("keywords", "command", "message"),
    [
        ({}, {"vy": 0.1}, "trained with no vy"),
        ({}, {"height": 0.3}, "trained with no height"),
        ({"goal_frame": "world"}, {"vx": 0.1}, "given only the hand's goal"),
    ],
)
def test_commanded_refuses_a_command_that_the_policy_ignores(make, keywords, command, message):
    env = Commanded(make(LEGGED_V1, engine="mujoco"), create_recording_policy(**keywords)[0])
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(command)


def test_commanded_gives_a_world_policy_the_observation_of_its_task(make):
    task_env = make(LEGGED_V1, engine="mujoco", goal_frame="world")
    policy, inputs = create_recording_policy(goal_frame="world")
    env = Commanded(make(LEGGED_V1, engine="mujoco", goal_frame="world"), policy, frame="world")
    task_env.reset(seed=1)
    env.reset(seed=1)
    batch = task_env.unwrapped.batch
    pos, quat = batch.task.get_marker_poses(batch.buffers, 0)[0]
    for _ in range(60):
        observation = task_env.step(ZERO_ACTION)[0]
        env.step({"position": pos, "rpy": g.to_rpy(quat)})
    env.step({})
    for key in ("world_goal", "state"):
        np.testing.assert_allclose(inputs[-1][key], observation[key], atol=0.01)


def test_keys_change_the_optional_commands(make):
    env = Commanded(make(LEGGED_V1, engine="mujoco"), create_recording_policy(commands=FULL_COMMANDS)[0])
    env.reset(seed=0)
    mapper = KeyMapper(env)
    commands = [mapper.compute_command({ord("x"), ord("g"), ord("h")}, True) for _ in range(100)]
    assert [commands[-1][name] for name in FULL_COMMANDS] == pytest.approx([-0.3, 0.24, 0.25])
    assert "T G: trunk up, down" in mapper.help_lines


def test_arrows_move_a_world_goal(make):
    env = Commanded(make(LEGGED_V1, engine="mujoco"), create_recording_policy(goal_frame="world")[0])
    env.reset(seed=0)
    mapper, start = KeyMapper(env), env.fixed_targets["position"].copy()
    for _ in range(10):
        env.step(mapper.compute_command({pb.B3G_LEFT_ARROW}, True))
    np.testing.assert_allclose(env.fixed_targets["position"] - start, (0, 0.1, 0), atol=1e-9)


@pytest.mark.parametrize(
    ("keywords", "command"),
    [
        ({"commands": FULL_COMMANDS}, {"vx": 0.1, "vy": 0.2, "height": 0.26, "pitch": -0.1}),
        ({"goal_frame": "world"}, {"position": (1.5, -1.0, 0.2), "rpy": None}),
    ],
)
def test_recording_holds_the_commands(tmp_path, keywords, command):
    agent, path = build_untrained_agent(resolve("wholebody", env=keywords)), tmp_path / "commands.csv"
    play(agent, window=False, source=lambda _: [command] * 3, record=path, engine="mujoco")
    recorded = read_demonstration(path)[-1]
    for name in command.keys() - {"rpy"}:
        assert recorded[name] == pytest.approx(command[name])


def test_replay_names_a_column_that_the_policy_cannot_follow(tmp_path, cli):
    (path := tmp_path / "commands.csv").write_text("t,x,y,z,trunk_height_cm\n0,0.4,0,0.1,25\n")
    assert read_demonstration(path)[0]["height"] == pytest.approx(0.25)
    status, _, error = cli("play", "wholebody", "--json", "--replay", path)
    assert status == 1 and "column trunk_height: this policy does not follow" in error
