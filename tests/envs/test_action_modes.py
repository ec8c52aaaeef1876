"""The keywords `controller` and `arm_action`, and the ids that set them."""

import json

import numpy as np
import pytest
from helpers import LEGGED, LEGGED_V1, actions, assert_usage_error, fields, is_equal

import maniploco_agents
from maniploco_agents.runs.config import resolve
from maniploco_envs import TASKS
from maniploco_envs.commanding.wrappers import Commanded

LEGGED_TASKS = [name for name in TASKS if name == "wholebody" or name.startswith("legged-")]
MAX_ARM_STEP = 0.85 * np.pi * 0.02
ARM_POSITION_SCALE = np.radians([180, 114, 123, 180, 123, 180])


def roll_out(env, step_count=10):
    return [env.reset(seed=3), *(env.step(action) for action in actions(env.action_space, step_count))]


def get_arm_target(env):
    return env.unwrapped.batch.buffers.drive["target"][0, :6].copy()


@pytest.mark.parametrize("task", LEGGED_TASKS)
def test_v0_is_v1_with_the_controller_observed(make, task):
    v1_id = TASKS[task].id
    assert v1_id.endswith("-v1") and set(make(v1_id).observation_space) - {"work"} == {"history", "state"}
    v0, v1 = make(v1_id.replace("-v1", "-v0"), engine="mujoco"), make(v1_id, engine="mujoco", controller="observe")
    assert "legs_hint" in v0.observation_space.spaces and is_equal(roll_out(v0), roll_out(v1))


def test_controller_state_is_unused_without_controller(make):
    clean, corrupted = (make(LEGGED_V1, engine="mujoco", privileged=True, commands={"stand": 1}) for _ in range(2))
    clean.reset(seed=0), corrupted.reset(seed=0)
    onboard_state = corrupted.unwrapped.batch.task.env_states["onboard"]
    onboard_state["controller"] = onboard_state["controller_action"] = np.nan
    for action in actions(clean.action_space, 20):
        assert is_equal(clean.step(action), corrupted.step(action))
    assert not any(clean.unwrapped.batch.task.env_states["onboard"]["controller"].tobytes())


@pytest.mark.parametrize("task", ["wholebody", "legged-press"])
@pytest.mark.parametrize("arm_action", ["delta", "position"])
@pytest.mark.parametrize("correction", [0.0, 0.125])
def test_residual_action_is_added_to_hints(make, task, arm_action, correction):
    observing, residual = (
        make(TASKS[task].id, engine="mujoco", controller=mode, arm_action=arm_action)
        for mode in ("observe", "residual")
    )
    observation, _ = observing.reset(seed=0)
    residual.reset(seed=0)
    offsets = {"arm": np.full(6, correction), "legs": np.full(12, -correction)}
    gripper = {"gripper": 1} if task != "wholebody" else {}
    for _ in range(30):
        hinted = {group: observation[f"{group}_hint"] + offset for group, offset in offsets.items()}
        observation, expected_reward, *_ = observing.step(hinted | gripper)
        actual, reward, *_ = residual.step(offsets | gripper)
        assert reward == expected_reward and is_equal(actual["state"], observation["state"])
    assert is_equal(actual["controller_action"], np.concatenate([observation["arm_hint"], observation["legs_hint"]]))


def test_position_target_is_approached_at_speed_limit(make):
    env, action = make(LEGGED_V1, engine="mujoco", arm_action="position"), np.array([0.2, -0.1, -0.2, 0.1, 0.3, 0.0])
    env.reset(seed=0)
    start = env.unwrapped.batch.buffers.state["joint_pos"][0, :6].copy()
    for step in range(1, 20):
        env.step({"arm": action, "legs": np.zeros(12)})
        travel = (action * ARM_POSITION_SCALE - start).clip(-step * MAX_ARM_STEP, step * MAX_ARM_STEP)
        np.testing.assert_allclose(get_arm_target(env), start + travel, atol=1e-9)


def test_declared_rate_action_reaches_position_despite_sensor_noise(make):
    env, position = make(LEGGED_V1, engine="mujoco", sensor_noise=1), np.array([0.2, -0.1, -0.2, 0.1, 0.3, 0.0])
    key, weights, max_step = env.metadata["task_structure"].rate_actions["arm"]
    observation, _ = env.reset(seed=0)
    for _ in range(25):
        observation, *_ = env.step({"arm": (position - observation[key] @ weights) / max_step, "legs": np.zeros(12)})
    np.testing.assert_allclose(get_arm_target(env), position, atol=1e-5)


def test_gait_clock_depends_only_on_commands(make):
    env = make(LEGGED_V1, engine="mujoco", commands={"stand": 0})
    clocks = [fields(env, env.reset(seed=0)[0])["clock"]]
    clocks += [fields(env, env.step(action)[0])["clock"] for action in actions(env.action_space, 7)]
    angles, walking = 2 * np.pi * np.arange(1, 9) / 16, np.minimum(np.arange(1, 9) / 4, 1)
    np.testing.assert_allclose(np.transpose(clocks), walking * [np.sin(angles), np.cos(angles), angles**0], atol=1e-6)


@pytest.mark.parametrize("policy", ["wholebody", "wholebody-hints", "controller"])
@pytest.mark.parametrize("mode", [{}, {"controller": "residual"}, {"arm_action": "position"}], ids=str)
def test_commands_drive_a_policy_in_an_environment_of_another_mode(make, policy, mode):
    env = Commanded(make(LEGGED_V1, engine="mujoco", **mode), maniploco_agents.load(policy))
    env.reset(seed=0)
    infos = [env.step({"position": (0.4, 0.2, 0.2), "rpy": None, "vx": 0.4})[4] for _ in range(120)][-40:]
    assert np.mean([info["ee_position_error"] for info in infos]) < 0.025
    assert np.mean([info["vx_error"] for info in infos]) < 0.1


def test_eval_accepts_the_controller_baseline(cli):
    options = ("--episodes", 2, "--engine", "mujoco", "--json")
    scores = json.loads(cli("eval", "controller", *options)[1])
    assert scores["survival"] == 1 and scores["ee_position_error"] < 0.04 and scores["vx_error"] < 0.12
    for spelling in (("wholebody",), (LEGGED, "--env", "controller=observe")):
        assert json.loads(cli("eval", *spelling, "--algo", "controller", *options)[1]) == scores
    assert assert_usage_error(cli("eval", "controller", "--env", "controller=none"), "needs controller='residual'")
    assert assert_usage_error(cli("eval", "husky", "--algo", "controller"), "for the legged tasks")
    assert assert_usage_error(cli("train", "wholebody", "--algo", "controller"), "nothing to train")


def test_presets_follow_the_controller_and_not_the_id(tmp_path):
    def get_optimizer(task, **env):
        return resolve(task, env=env).settings.get("optimizer", "adam")

    assert get_optimizer("wholebody") == get_optimizer(LEGGED, controller="none") == "muon"
    assert get_optimizer(LEGGED) == get_optimizer("wholebody", controller="residual") == "adam"
    assert "reward_weights" in resolve("wholebody", algo="ppo").train_env
    assert "reward_weights" not in resolve("wholebody", algo="ppo", env={"reward": "paper"}).train_env
    (path := tmp_path / "config.toml").write_text('train_env.controller = "residual"')
    with pytest.raises(ValueError, match="set them in env"):
        resolve("wholebody", path)


def test_task_name_resumes_run_of_older_id(cli, tiny):
    assert cli("train", LEGGED, *tiny, "--engine", "mujoco", "--steps", 32)[0] == 0
    assert cli("train", "wholebody", *tiny[2:], "--steps", 64, "--resume")[0] == 0
    agent = maniploco_agents.load(tiny[-1])
    assert agent.config.env_id == LEGGED and agent.model.num_timesteps == 64


@pytest.mark.parametrize("name", ["wholebody", "legged-pick", "controller"])
def test_run_named_like_built_in_policy_is_ambiguous(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    (tmp_path / name / "run.json").write_text("{}")
    assert assert_usage_error(cli("eval", name), f"write ./{name} for the run")
