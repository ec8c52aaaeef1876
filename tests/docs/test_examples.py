"""Everything in examples/ runs."""

import json
import runpy
from pathlib import Path

import gymnasium as gym
import pytest

from maniploco_agents.runs.directory import Run
from maniploco_envs import TASKS
from maniploco_envs.robots.catalog import ROBOTS

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def isolate_examples(monkeypatch):
    """Make the examples importable, and afterwards remove what they registered."""
    monkeypatch.syspath_prepend(EXAMPLES)
    snapshots = [(registry, dict(registry)) for registry in (TASKS, ROBOTS, gym.registry)]
    yield
    for registry, entries in snapshots:
        registry.clear()
        registry.update(entries)


def test_custom_job_is_solved_by_its_script_and_trains(capfd, cli, tiny):
    runpy.run_path(str(EXAMPLES / "skittle.py"), run_name="__main__")
    assert capfd.readouterr().out == "success 100%\n"
    assert cli("train", "skittle", *tiny, "--steps", 64)[0] == 0


def test_custom_robot_trains_and_walks(cli, tiny):
    assert (
        cli("train", "wholebody", *tiny, "--steps", 64, "--imports", "a1", "--env", "robot=a1", "controller=residual")[
            0
        ]
        == 0
    )
    scores = json.loads(cli("eval", tiny[-1], "--episodes", 2, "--json", "--imports", "a1")[1])
    assert scores["survival"] == 1 and scores["ee_position_error"] < 0.05


def test_ppo_trains_through_the_command_wrapper():
    example = runpy.run_path(str(EXAMPLES / "press_with_ppo.py"))
    model = example["train"](2048)
    assert model.num_timesteps == 2048 and example["score"](model, 1) in (0, 1)


@pytest.mark.parametrize(
    "algo", ["plain_torch:ActorCritic", "sb3_contrib:TRPO", "sb3_contrib:RecurrentPPO", "helpers:DuckTyped"]
)
def test_external_agent_trains_resumes_scores_and_plays(cli, tmp_path, algo):
    (config := tmp_path / "small.toml").write_text(
        "num_envs = 4\n" + "settings = { n_steps = 32 }" * ("contrib" in algo)
    )
    run, algo_option = tmp_path / "run", ("--algo", algo)
    train = (
        "train",
        "husky",
        *algo_option,
        "--config",
        config,
        "--engine",
        "mujoco",
        "--env",
        "max_episode_steps=9",
        "--out",
        run,
    )
    assert cli(*train, "--steps", 128)[0] == 0 and cli(*train, "--steps", 256, "--resume")[0] == 0
    progress = Run(run).read_progress()
    assert progress[-1]["step"] == 256 and any("episode/return" in row for row in progress)
    assert json.loads(cli("eval", run, *algo_option, "--episodes", 3, "--json")[1])["episodes"] == 3
    assert cli("play", run, *algo_option, "--json")[0] == 0
    status, _, error = cli("eval", run)
    assert status == 1 and f"--algo {algo}" in error


def test_unified_ppo_learns_custom_env_example():
    assert runpy.run_path(str(EXAMPLES / "own_env.py"))["final_error"](6000) < 0.15  # 0.5 with zero actions


def test_custom_task_is_balanced_by_feedback_and_trains(cli, make, engine, tiny):
    runpy.run_path(str(EXAMPLES / "own_task.py"))
    env, lengths = make("examples/CartPoleFlat-v0", engine=engine), []
    for gains in ((0.5, 5, 0.5, 1), (0, 0, 0, 0)):
        observation, step_count, is_done = env.reset(seed=0)[0], 0, False
        while not is_done:
            observation, _, terminated, truncated, _ = env.step([observation @ gains])
            step_count, is_done = step_count + 1, terminated or truncated
        lengths.append(step_count)
    assert lengths[0] == 250 > 3 * lengths[1]
    assert cli("train", "cartpole", *tiny, "--engine", engine, "--steps", 32)[0] == 0
