"""UnifiedPPO under SB3's wrappers, and with SB3's ways to save, load and continue."""

import io
import json
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import HUSKY, LEGGED, LEGGED_V1, assert_usage_error, is_equal
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import maniploco_agents
from maniploco_agents import UnifiedPPO, make_vec_env
from maniploco_agents.algorithms.unified import losses
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.directory import Run
from maniploco_envs.commanding.wrappers import Commanded

SMALL = {"n_steps": 8, "n_minibatches": 2, "bfloat16": False, "seed": 0}
SHORT = {"engine": "mujoco", "privileged": True, "max_episode_steps": 5}


def make_envs(env_id=LEGGED_V1, **kwargs):
    return make_vec_env(env_id, 2, **SHORT | kwargs)


def get_learning_rate(model):
    return model.policy.optimizer.param_groups[0]["lr"]


def predict_arm(model, observation):
    return model.predict(observation, deterministic=True)[0]["arm"]


@pytest.mark.parametrize("env_id", [LEGGED, LEGGED_V1])
def test_vec_normalize_does_not_change_the_rollout(env_id, tmp_path):
    wrapper = VecNormalize(make_envs(env_id), norm_reward=False, clip_obs=1e4)
    plain, wrapped = (UnifiedPPO("MlpPolicy", env, **SMALL).learn(16) for env in (make_envs(env_id), wrapper))
    assert plain.rollout.truncations and wrapped.architecture == plain.architecture
    for name in ("mean", "returns"):
        np.testing.assert_allclose(wrapped.rollout[name], plain.rollout[name], rtol=0.01, atol=0.01)

    wrapped.save(tmp_path / "model")
    wrapper.training = False
    normalized = wrapper.reset()
    expected = wrapped.policy.predict(wrapper.get_original_obs(), deterministic=True)[0][:, :6]
    for model in (wrapped, UnifiedPPO.load(tmp_path / "model"), UnifiedPPO.load(tmp_path / "model", wrapper)):
        np.testing.assert_allclose(predict_arm(model, normalized), expected, atol=1e-4)
    for agent in map(maniploco_agents.load, (wrapped, tmp_path / "model")):
        np.testing.assert_allclose(predict_arm(agent, wrapper.get_original_obs()), expected, atol=1e-4)


def test_frame_stack_adds_the_newest_hint():
    env = VecFrameStack(make_envs(LEGGED), 3)
    model = UnifiedPPO("MlpPolicy", env, **SMALL)
    observation = env.reset()
    action = model.predict(observation, deterministic=True)[0]
    np.testing.assert_allclose(action["legs"], observation["legs_hint"][:, -12:], atol=0.02)
    assert model.learn(16).num_timesteps == 16


@pytest.mark.parametrize(("scale", "bonus"), [(-1, 0), (0, 0), (0.1, 3)])
def test_streams_follow_a_reward_wrapper(make, scale, bonus):
    def collect_rewards(transform):
        env = gym.wrappers.vector.TransformReward(make(LEGGED, 2, autoreset_mode="SameStep", **SHORT), transform)
        return UnifiedPPO("MlpPolicy", env, **SMALL).learn(16).rollout["rewards"]

    expected = scale * collect_rewards(lambda reward: reward) + bonus / 2
    np.testing.assert_allclose(collect_rewards(lambda reward: scale * reward + bonus), expected, atol=1e-3)


def test_streams_sum_to_a_clipped_reward():
    streams = torch.tensor([[1.0, 2.0], [0.25, -0.5], [-4.0, 1.0]])
    assert losses.split_reward(streams.sum(1).clamp(-1, 1), streams).sum(1).tolist() == pytest.approx([1, -0.25, -1])


def test_only_the_first_reset_of_training_staggers_episodes():
    model = UnifiedPPO("MlpPolicy", HUSKY, **SMALL | {"n_steps": 1})
    envs = model.get_env()
    envs.reset()
    assert not envs.env.episode_steps.any()
    assert len(set(model.learn(1).get_env().env.episode_steps)) > 10
    envs.reset()
    assert not envs.env.episode_steps.any()
    envs.close()
    model = UnifiedPPO("MlpPolicy", make_envs(stagger=True), **SMALL).learn(16)
    assert evaluate_policy(model, model.get_env(), 4, return_episode_rewards=True)[1] == [5] * 4


def test_given_learning_rate_is_used(tmp_path):
    UnifiedPPO("MlpPolicy", make_envs(), optimizer="muon", **SMALL).learn(16).save(path := tmp_path / "model")
    objects = {"learning_rate": 1e-6, "lr_schedule": lambda _: 1e-6, "clip_range": lambda _: 0.1, "n_envs": 1}
    for overrides in ({"learning_rate": 1e-6}, {"custom_objects": objects}):
        model = UnifiedPPO.load(path, make_envs(), **overrides)
        assert get_learning_rate(model) == get_learning_rate(model.learn(32)) == 1e-6
    assert get_learning_rate(UnifiedPPO.load(path, make_envs(), learning_rate=1e-5, desired_kl=9).learn(16)) > 1e-5


def test_schedule_sets_the_learning_rate_and_is_saved():
    def record_learning_rate(variables, _):
        rates.append(get_learning_rate(variables["self"]))
        return True

    rates, buffer = [], io.BytesIO()
    model = UnifiedPPO("MlpPolicy", make_envs(), learning_rate=lambda remaining: 4e-4 * remaining, **SMALL)
    model.learn(64, record_learning_rate).save(buffer)
    assert rates[::8] == pytest.approx([4e-4, 3e-4, 2e-4, 1e-4])
    assert UnifiedPPO.load(buffer).lr_schedule(0.3) == pytest.approx(1.2e-4)


def test_checkpoint_callback_files_load_and_set_parameters(tmp_path):
    model = UnifiedPPO("MlpPolicy", make_envs(), **SMALL).learn(16, CheckpointCallback(8, tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["rl_model_16_steps.zip"]
    assert UnifiedPPO.load(tmp_path / "rl_model_16_steps").num_timesteps == 16
    model.save(tmp_path / "final")
    observation = make_envs().reset()
    for source in (tmp_path / "final", tmp_path / "final.zip", model.get_parameters()):
        other = UnifiedPPO("MlpPolicy", make_envs(), **SMALL | {"seed": 1})
        other.set_parameters(source)
        assert is_equal(predict_arm(other, observation), predict_arm(model, observation))


def test_second_learn_continues_the_ramps(tmp_path):
    model = UnifiedPPO("MlpPolicy", make_envs(), mixing_steps=64, **SMALL).learn(16).learn(16)
    model.save(tmp_path / "model")
    loaded = UnifiedPPO.load(tmp_path / "model")
    loaded.set_env(make_vec_env(LEGGED_V1, 4, **SHORT))
    assert (model.num_timesteps, model.beta, loaded.learn(16).beta) == (16, 0.5, 1.0)


@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_rma_trains_both_networks_in_every_call(reset_num_timesteps):
    model = UnifiedPPO("MlpPolicy", make_envs(), adaptation="rma", rma_share=0.4, **SMALL | {"n_steps": 2})
    for steps in (16, 16, 16, 4):
        before = {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}
        after = model.learn(steps, reset_num_timesteps=reset_num_timesteps).policy.state_dict()
        assert {"trunk", "estimator"} <= {name.split(".")[0] for name in before if not before[name].equal(after[name])}


def test_unified_ppo_loads_a_run(cli, tiny, make):
    cli("train", "wholebody", "--engine", "mujoco", *tiny, "--steps", 32)
    for name, env_id in ((tiny[-1], LEGGED_V1), ("wholebody-hints", LEGGED)):  # this shipped policy has format 1
        observation = make(env_id, engine="mujoco").reset(seed=0)[0]
        expected = predict_arm(maniploco_agents.load(name), observation)
        for path in (name, Run.find(name).checkpoint):
            np.testing.assert_allclose(predict_arm(UnifiedPPO.load(path), observation), expected, atol=1e-5)
    with pytest.raises(ValueError, match="no UnifiedPPO model"):
        UnifiedPPO.load("husky")
    copy = shutil.copy(Run(tiny[-1]).checkpoint, tiny[-1].parent / "copy.safetensors")
    assert maniploco_agents.load(copy).config == Run(tiny[-1]).read_config()


def test_every_tool_takes_a_saved_or_live_model(cli, make, tmp_path):
    model = UnifiedPPO("MlpPolicy", make_envs(arm_action="position"), **SMALL).learn(16)
    model.save(path := tmp_path / "model.safetensors")
    expected = maniploco_agents.evaluate(model, 2, engine="mujoco")
    assert expected["episode_length"] == 5 and maniploco_agents.load(path).env_kwargs["arm_action"] == "position"
    scores = json.loads(cli("eval", path, "--episodes", 2, "--engine", "mujoco", "--json")[1])
    assert scores == pytest.approx(expected, rel=1e-4)
    assert cli("play", tmp_path / "model", "--json")[0] == cli("export", path, "--out", tmp_path / "model.onnx")[0] == 0
    observation = make_envs(privileged=False).reset()
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["arm"], observation)
    np.testing.assert_allclose(exported, predict_arm(model, observation), atol=1e-5)
    rewards = []
    for policy in (model, UnifiedPPO.load(path), maniploco_agents.load(path)):
        env = Commanded(make(LEGGED, engine="mujoco"), policy)
        env.reset(seed=0)
        rewards.append([env.step({"vx": 0.3})[1] for _ in range(3)])
    np.testing.assert_allclose(rewards[1:], [rewards[0]] * 2, rtol=1e-3)


def test_format_1_file_is_matched_to_its_id(cli, tmp_path):
    UnifiedPPO("MlpPolicy", make_envs(LEGGED, history=4), **SMALL).save(path := tmp_path / "model.safetensors")
    checkpoint = Checkpoint.read(path)
    replace(checkpoint, notes={"settings": checkpoint.notes["settings"]}).write(path)
    for task in (None, "wholebody", LEGGED):
        agent = maniploco_agents.load(path, task=task)
        assert (agent.config.env_id, agent.env_kwargs["history"]) == (LEGGED, 4)


def test_stock_model_is_scored_live_or_from_a_trusted_archive(cli, tmp_path):
    env = make_vec_env("maniploco/HuskyPickFlat-v0", 1, engine="mujoco", max_episode_steps=5)
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=8, seed=0)
    model.save(path := tmp_path / "model.zip")
    env.seed(3)
    expected = evaluate_policy(model, env, 1)[0]
    assert maniploco_agents.evaluate(model, 1, 3, engine="mujoco")["return"] == pytest.approx(expected, rel=1e-4)
    assert assert_usage_error(cli("eval", path), "can run code")
    options = ("--algo", "stable_baselines3:PPO", "--engine", "mujoco", "--env", "max_episode_steps=5", "--json")
    assert assert_usage_error(cli("eval", path, *options), "--task")
    scores = json.loads(cli("eval", path, *options, "--task", "husky", "--episodes", 1, "--seed", 3)[1])
    assert scores["return"] == pytest.approx(expected, rel=1e-4)
