"""Parsing, merging and validation of config files."""

import pytest
from helpers import assert_usage_error

from maniploco_agents.runs.config import resolve


def test_config_accepts_bom_crlf_and_exponent_notation(tmp_path):
    path = tmp_path / "config.toml"
    path.write_bytes("\ufeff# mine\r\nsteps = 10_000_000\r\n\r\n[settings]\r\nlearning_rate = 1e-4\r\n".encode())
    config = resolve("wholebody", path, engine="mujoco")
    assert (config.steps, config.settings["learning_rate"], config.train_env["physics_rate"]) == (10**7, 1e-4, 200)
    path.write_text("steps = 2e6\nsettings = { buffer_size = 2.5E5, gamma = 1.0 }")
    assert repr(resolve("husky", path, algo="td3").settings["buffer_size"]) == "250000"
    assert resolve("husky", path).steps == 2_000_000 and resolve("husky", path, steps=5).steps == 5
    path.write_text("stesp = 1")
    with pytest.raises(ValueError, match="did you mean 'steps'"):
        resolve("husky", path)


@pytest.mark.parametrize("algo", ["ppo", "td3", "unified-ppo"])
@pytest.mark.parametrize("name", ["gamma", "learning_rate"])
def test_quoted_number_is_rejected(cli, tmp_path, algo, name):
    (config := tmp_path / "config.toml").write_text(f'num_envs = 1\nsettings = {{ {name} = "0.5" }}')
    assert assert_usage_error(
        cli("train", "husky", "--algo", algo, "--config", config, "--out", tmp_path / "run"), name
    )


@pytest.mark.parametrize(
    ("algo", "text", "message"),
    [
        ("ppo", "pybullet.num_env = 3", "did you mean 'num_envs'"),
        ("ppo", "mujoco = 3", "mujoco must be a table"),
        ("ppo", "env = 3", "env must be a table"),
        ("ppo", "settings.policy_kwargs = 3", "policy_kwargs must be a table"),
        ("ppo", "settings.seed = 3", "--seed"),
        ("ppo", "settings.gamma = 2", "gamma must be between 0 and 1"),
        ("ppo", "settings.n_steps = 0", "n_steps must be at least 1"),
        ("ppo", "settings.learning_rate = []", "learning_rate must be a finite number"),
        ("ppo", "settings.policy_kwargs.log_std_init = [0, 0]", "one for each value of the action"),
        ("ppo", "settings.policy_kwargs.net_arc = [4]", "did you mean 'net_arch'"),
        ("pg", "settings.gama = 0.9", "did you mean 'gamma'"),
        ("td3", "settings.ignored_inputs = 'base_sped'", "did you mean 'base_speed'"),
        ("unified-ppo", "settings.n_step = 4", "did you mean 'n_steps'"),
        ("unified-ppo", "settings.policy_kwargs.shared_layer = [4]", "did you mean 'shared_layers'"),
        ("unified-ppo", "settings.policy_kwargs.initial_std.arms = 0.1", "did you mean 'arm'"),
        ("unified-ppo", "settings.policy_kwargs.initial_std = -1", "initial_std must be at least"),
        ("unified-ppo", "settings.policy_kwargs.encoder_inputs = 99", "encoder_inputs must be between"),
    ],
)
def test_invalid_config_names_the_key_and_writes_nothing(cli, tmp_path, algo, text, message):
    (config := tmp_path / "config.toml").write_text(f"num_envs = 1\n{text}")
    train = ("train", "husky", "--engine", "mujoco", "--algo", algo, "--config", config, "--steps", 1)
    assert assert_usage_error(cli(*train, "--out", tmp_path / "run"), message) and not (tmp_path / "run").exists()


@pytest.mark.parametrize("table", ["env", "train_env"])
def test_engine_in_an_env_table_chooses_the_training_engine_only(tmp_path, table):
    (path := tmp_path / "config.toml").write_text(f'[{table}]\nengine = "mujoco"')
    assert resolve("wholebody", path) == resolve("wholebody", engine="mujoco")
    assert resolve("wholebody", path, engine="pybullet") == resolve("wholebody")


def test_nested_keywords_merge(tmp_path):
    config = resolve("wholebody", env={"commands": {"vx": [0, 0.3]}})
    assert config.training_keywords["commands"] == config.train_env["commands"] | {"vx": [0, 0.3]}
    assert config.training_keywords["commands"]["stand"] == 0.15
    (path := tmp_path / "config.toml").write_text('env.dynamics = "test"')
    config = resolve("wholebody", path, env={"dynamics": {"friction": 1}})
    assert config.env["dynamics"] == {"preset": "test", "friction": 1}


def test_table_named_after_an_algorithm_applies_to_it_alone(tmp_path):
    (path := tmp_path / "config.toml").write_text(
        'settings.gamma = 0.5\nppo.settings.gamma = 0.6\n["package:Agent"]\nnum_envs = 3\nsettings.depth = 2'
    )
    ppo, a2c, external = (resolve("husky", path, algo=algo) for algo in ("ppo", "a2c", "package:Agent"))
    assert (ppo.settings["gamma"], a2c.settings["gamma"]) == (0.6, 0.5)
    assert (external.num_envs, external.settings) == (3, {"gamma": 0.5, "depth": 2})
    path.write_text("ppo.steps = 5")
    with pytest.raises(ValueError, match="unknown config key 'steps'"):
        resolve("husky", path)
