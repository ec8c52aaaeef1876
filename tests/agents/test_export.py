"""ONNX Runtime gives the actions that `predict` does."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import HUSKY, row
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import VecNormalize

import maniploco_agents
from maniploco_agents.inference.export import export


def assert_onnx_matches_agent(path, agent, env):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert [each.name for each in session.get_inputs()] == list(env.observation_space)
    assert [each.name for each in session.get_outputs()] == list(env.action_space)
    observation, _ = env.reset(seed=0)
    for _ in range(20):
        observation, *_ = env.step(agent.predict(observation)[0])
    env.observation_space.seed(0)
    extremes = ({key: sign * space.high for key, space in env.observation_space.items()} for sign in (1, -1, 0, 1e6))
    batches = (observation, env.observation_space.sample(), *extremes)
    for batch in (*batches, *(row(each, [0]) for each in batches)):
        for exported, expected in zip(session.run(None, batch), agent.predict(batch)[0].values(), strict=True):
            assert exported.dtype == expected.dtype
            np.testing.assert_allclose(exported, expected, rtol=0, atol=1e-4)


def export_short_run(cli, directory, task, algo):
    settings = "learning_starts = 16, buffer_size = 100" if algo.endswith(("td3", "SAC")) else "n_steps = 16"
    (config := directory / "config.toml").write_text(f"num_envs = 4\nsettings = {{ {settings} }}")
    run = (directory / "run", "--algo", algo)
    assert cli("train", task, "--config", config, "--engine", "mujoco", "--steps", 64, "--out", *run)[0] == 0
    assert cli("export", *run, "--out", directory / "policy.onnx")[0] == 0
    return maniploco_agents.load(directory / "run", algo)


def test_recurrent_policy_exports_with_its_state(cli, make, tmp_path):
    agent = export_short_run(cli, tmp_path, "husky", "sb3_contrib:RecurrentPPO")
    session, envs = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        make(agent.config.env_id, 3, engine="mujoco"),
    )
    observation, state = envs.reset(seed=0)[0], None
    hidden = cell = np.zeros((3, 1, 256), np.float32)
    for _ in range(3):
        action, state = agent.predict(observation, state)
        arm, _, _, hidden, cell = session.run(None, observation | {"lstm_hidden": hidden, "lstm_cell": cell})
        np.testing.assert_allclose(arm, action["arm"], atol=1e-6)
        np.testing.assert_allclose(cell, state[1].swapaxes(0, 1), atol=1e-5)
        observation = envs.step(action)[0]


def test_shipped_policy_export_matches_predict(cli, make, task, tmp_path):
    assert cli("export", task, "--out", tmp_path / "policy.onnx")[0] == 0
    agent = maniploco_agents.load(task)
    env = make(agent.config.env_id, 7, engine="mujoco")
    assert_onnx_matches_agent(tmp_path / "policy.onnx", agent, env)
    metadata = {each.key: json.loads(each.value) for each in onnx.load(tmp_path / "policy.onnx").metadata_props}
    assert metadata["control_rate"] == env.metadata["render_fps"]
    assert len(metadata["joint_names"]) == env.batch.buffers.state["joint_pos"].shape[1]
    assert (
        sum(field["width"] for field in metadata["fields"]["state"]) == env.single_observation_space["state"].shape[0]
    )
    assert len(metadata["action_scales"]["arm"]) == env.single_action_space["arm"].shape[0]


@pytest.mark.parametrize(
    ("task", "algo"),
    [
        ("husky", "td3"),
        ("husky", "stable_baselines3:SAC"),
        ("husky", "unified-ppo"),
        ("wholebody", "unified-ppo"),
        ("wholebody", "residual"),
    ],
)
def test_run_export_matches_predict(cli, make, tmp_path, task, algo):
    agent = export_short_run(cli, tmp_path, task, algo)
    assert_onnx_matches_agent(
        tmp_path / "policy.onnx", agent, make(agent.config.env_id, 7, engine="mujoco", **agent.env_kwargs)
    )


def test_stock_model_exports_with_its_vec_normalize(make, tmp_path):
    env = maniploco_agents.make_vec_env("maniploco/HuskyPickFlat-v0", 2, engine="mujoco")
    agent = maniploco_agents.load(A2C("MlpPolicy", VecNormalize(env, clip_obs=2), seed=0).learn(20))
    env.close()
    export(agent, tmp_path / "policy.onnx")
    assert_onnx_matches_agent(tmp_path / "policy.onnx", agent, make(HUSKY, 3, engine="mujoco"))


def test_plain_agent_exports_unless_its_trace_would_differ(cli, make, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    run, path = (tmp_path / "run", "--algo", "plain_torch:ActorCritic"), tmp_path / "policy.onnx"
    assert cli("train", "husky", "--engine", "mujoco", "--steps", 32, "--out", *run)[0] == 0
    assert cli("export", *run, "--out", path)[0] == 0
    agent, observation = maniploco_agents.load(*run[::2]), make(HUSKY, 3, engine="mujoco").reset(seed=0)[0]
    exported = onnxruntime.InferenceSession(path).run(None, observation)
    for values, expected in zip(exported, agent.predict(observation)[0].values(), strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-5, strict=True)

    contents, predict, calls = path.read_bytes(), agent.model.predict, []

    def predict_with_state(observation):
        calls.append(None)
        return predict({"state": observation["state"] + len(calls)})

    def predict_with_branch(observation):
        return predict(observation) if observation["state"].sum() > 0 else {}

    for agent.model.predict in (predict_with_state, predict_with_branch):
        with pytest.raises(ValueError, match="pure function in PyTorch"):
            export(agent, path)
    assert path.read_bytes() == contents


def test_controller_exports_as_its_residual_action(cli, make, tmp_path):
    assert cli("export", "controller", "--out", tmp_path / "policy.onnx")[0] == 0
    agent, session = maniploco_agents.load("controller"), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    observation, _ = make(metadata["env_id"], 3, engine="mujoco", **metadata["env_keywords"]).reset(seed=0)
    exported = session.run(None, {"controller_action": observation["controller_action"]})
    for values, expected in zip(exported, agent.predict(observation)[0].values(), strict=True):
        np.testing.assert_array_equal(values, expected, strict=True)
