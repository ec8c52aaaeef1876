"""`train --init-from` starts from its source's actions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_usage_error

import maniploco_agents
import maniploco_envs
from maniploco_agents.runs.config import resolve
from maniploco_agents.runs.directory import Run

ROOT = Path(__file__).parents[2]
TD3_RUN = ROOT / "tests/fixtures/release-1/husky-td3"


@pytest.fixture
def fine_tune(cli, tmp_path):
    def fine_tune(task, source, settings, *options, out="run"):
        (config := tmp_path / "config.toml").write_text(f"num_envs = 2\nsettings = {{ {settings} }}")
        common = ("--config", config, "--engine", "mujoco", "--steps", 32, "--out", tmp_path / out)
        return cli("train", task, *(("--init-from", source) if source else ()), *common, *options)

    return fine_tune


def assert_same_actions(make, agent, source):
    env = make(agent.config.env_id, 3, engine="mujoco", **agent.env_kwargs)
    observation = env.reset(seed=0)[0]
    action = agent.predict(observation)[0]
    for group, expected in source.predict(observation)[0].items():
        np.testing.assert_allclose(action[group], expected, atol=5e-3)


@pytest.mark.parametrize(
    ("task", "source", "settings"),
    [
        ("wholebody", "wholebody", "n_steps = 16"),
        ("husky", "husky", "n_steps = 16, batch_size = 32"),
        ("husky", TD3_RUN, "learning_starts = 8"),
    ],
)
def test_added_observation_leaves_the_actions_unchanged(fine_tune, make, tmp_path, task, source, settings):
    # "added" sorts before the other keys, so that every column moves.
    maniploco_envs.register_observation_term(task, "added", lambda s: 1 + s.joint_pos[:, :2], width=2)
    result = fine_tune(task, source, f"{settings}, learning_rate = 0", "--env", 'observation_terms=["added"]')
    assert result[0] == 0, result
    agent = maniploco_agents.load(tmp_path / "run")
    assert agent.shapes["added"] == (2,) and agent.config.init_from == str(source)
    assert_same_actions(make, agent, maniploco_agents.load(source))


def test_tracking_policy_starts_a_job_and_resumes_without_its_source(cli, fine_tune, make, tmp_path):
    source = shutil.copytree(Run.find("wholebody-hints").path, tmp_path / "source")
    assert fine_tune("legged-press", source, "n_steps = 16, learning_rate = 0")[0] == 0
    shutil.rmtree(source)
    assert cli("train", "legged-press", "--out", tmp_path / "run", "--resume", "--steps", 64)[0] == 0
    agent = maniploco_agents.load(tmp_path / "run")
    assert "work" in agent.shapes and "gripper" in agent.action_space.spaces
    assert_same_actions(make, agent, maniploco_agents.load("wholebody-hints"))
    assert Run(tmp_path / "run").read_progress()[0]["train/beta"] == 1


def test_history_adaptation_starts_from_the_estimator_of_roa(fine_tune, make, tmp_path):
    assert fine_tune("wholebody", "wholebody-hints", "n_steps = 16, learning_rate = 0, adaptation = 'history'")[0] == 0
    agent, source = map(maniploco_agents.load, (tmp_path / "run", "wholebody-hints"))
    assert source.model.policy.encoder and not agent.model.policy.encoder
    assert_same_actions(make, agent, source)


def test_agent_that_saves_itself_is_fine_tuned(fine_tune, make, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    algo = "plain_torch:ActorCritic"
    assert fine_tune("husky", None, "", "--algo", algo, "--seed", 1, out="source")[0] == 0
    assert fine_tune("husky", tmp_path / "source", "rate = 0", "--algo", algo, "--env", "object=ball")[0] == 0
    assert_same_actions(make, *(maniploco_agents.load(tmp_path / name, algo) for name in ("run", "source")))
    result = fine_tune("husky", tmp_path / "source", "", "--algo", algo, "--env", "history=2", out="other")
    assert assert_usage_error(result, "cannot change its spaces")


def test_config_is_inherited_except_for_the_budget():
    source = Run.find("wholebody-hints").read_config()
    config = resolve("wholebody", None, source, env={"terrain": "rough"})
    assert (config.env_id, config.settings, config.train_env) == (source.env_id, source.settings, source.train_env)
    assert (config.engine, config.env) == ("mujoco", {"terrain": "rough"}) and config.steps < source.steps
    config, preset = (resolve(source.env_id, None, each, engine="pybullet") for each in (source, None))
    assert (config.num_envs, config.settings["n_steps"]) == (preset.num_envs, preset.settings["n_steps"])


@pytest.mark.parametrize(
    ("task", "source", "settings", "options", "message"),
    [
        ("husky", "nothing", "", (), "not a run"),
        ("husky", "husky", "", ("--algo", "td3"), "is one of ppo"),
        ("husky", "husky", "batch_size = 8, policy_kwargs.net_arch = [256, 128]", (), "another network"),
        ("wholebody", "wholebody", "", ("--env", "history=4"), "reads the observation 'history'"),
        ("wholebody", "wholebody-hints", "", ("--env", "controller=none"), "cannot change controller"),
        ("wholebody", "wholebody", "policy_kwargs.shared_layers = [512, 128]", (), "another network"),
    ],
)
def test_incompatible_source_is_refused(fine_tune, tmp_path, task, source, settings, options, message):
    assert assert_usage_error(
        fine_tune(task, source, ", ".join(filter(None, ("n_steps = 8", settings))), *options), message
    )
    assert not (tmp_path / "run").exists()
