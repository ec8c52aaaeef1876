"""DAgger imitates a task's script."""

import numpy as np
from helpers import HUSKY, assert_usage_error

import maniploco_agents
from maniploco_agents.inference.baselines import build_untrained_agent
from maniploco_envs.tasks.husky.scripted import scripted_action


def train_dagger(cli, directory, task, settings, *options):
    (config := directory / "config.toml").write_text(f"num_envs = 16\n[settings]\n{settings}")
    arguments = ("--algo", "dagger", "--engine", "mujoco", "--config", config, "--out", directory / "run")
    return cli("train", task, *arguments, *options)


def test_policy_approaches_the_script(cli, make, tmp_path):
    assert train_dagger(cli, tmp_path, "husky", "", "--steps", 512)[0] == 0
    assert train_dagger(cli, tmp_path, "husky", "", "--steps", 4096, "--resume")[0] == 0
    trained, envs = maniploco_agents.load(tmp_path / "run"), make(HUSKY, 32, engine="mujoco")
    observation = envs.reset(seed=99)[0]
    for _ in range(10):
        observation = envs.step(scripted_action(observation))[0]
    errors = [
        np.abs(agent.predict(observation)[0]["base"] - scripted_action(observation)["base"]).mean()
        for agent in (trained, build_untrained_agent(trained.config))
    ]
    assert errors[0] < errors[1] / 3


def test_task_without_a_script_is_refused(cli, tmp_path):
    arguments = ("--algo", "maniploco_agents.algorithms.dagger:DAgger", "--engine", "mujoco", "--out", tmp_path / "run")
    assert assert_usage_error(cli("train", "wholebody", *arguments), "has a script")
