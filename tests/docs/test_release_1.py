"""The programs that commit bde62d6 documents still run, and the files that it stored still open.

`fixtures/release-1` holds what that commit wrote, and the actions that it computed from those files.
"""

import gc
import json
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import maniploco_agents
from maniploco_agents.cli import parse_command
from maniploco_agents.runs.config import resolve
from maniploco_agents.runs.directory import Run
from maniploco_envs import TASKS
from maniploco_envs.commanding.demonstrations import read_demonstration
from maniploco_envs.deployment.policy import ExportedPolicy
from maniploco_envs.onnx_session import open_session
from maniploco_envs.tasks.legged.options import ROBOTS

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/release-1"
PROGRAMS = json.loads((FIXTURES / "documented_programs.json").read_text(encoding="utf-8"))
EXPECTED_ACTIONS = json.loads((FIXTURES / "expected_actions.json").read_text())
CURRENT_DOCS = "".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


@pytest.fixture(autouse=True)
def isolated_registries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = [(registry, dict(registry)) for registry in (TASKS, ROBOTS, gym.registry)]
    yield
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)


def build_observation(shapes):
    return {key: np.sin(np.arange(np.prod(shape))).reshape(shape) / 10 for key, shape in shapes.items()}


# test_docs.py runs those that the docs still show.
@pytest.mark.parametrize("name", [name for name, code in PROGRAMS["python"].items() if code not in CURRENT_DOCS])
def test_documented_program_runs(name):
    variables = {}
    exec(PROGRAMS["python"][name], variables)
    assert variables["env"].reset(seed=0)[0] in variables["env"].observation_space
    variables.clear()
    gc.collect()


def test_documented_commands_and_files_are_accepted(tmp_path):
    for line in (line for lines in PROGRAMS["sh"].values() for line in lines):
        assert parse_command(shlex.split(line, comments=True)[1:]).run
    (path := tmp_path / "file").write_text(PROGRAMS["toml"]["runs-0"])
    assert resolve("wholebody", path, engine="mujoco").num_envs == 512
    path.write_text(PROGRAMS["csv"]["commanding-0"])
    assert len(read_demonstration(path)) == 150


def test_example_job_is_done_by_its_script(capfd):
    runpy.run_path(str(FIXTURES / "examples/skittle.py"), run_name="__main__")
    assert capfd.readouterr().out == "success 100%\n"


def test_example_robot_and_agent_train(cli, tiny, monkeypatch):
    runpy.run_path(str(FIXTURES / "examples/a1.py"))
    assert cli("train", "wholebody", "--engine", "mujoco", *tiny, "--steps", 32, "--env", "robot=a1")[0] == 0
    shutil.copy(FIXTURES / "examples/plain_torch.py", "released_agent.py")
    monkeypatch.syspath_prepend(".")
    assert cli("train", "husky", "--engine", "mujoco", "--algo", "released_agent:ActorCritic", "--steps", 1024)[0] == 0


def test_example_learners_train():
    assert runpy.run_path(str(FIXTURES / "examples/press_with_ppo.py"))["train"](2048).num_timesteps == 2048
    assert runpy.run_path(str(FIXTURES / "examples/own_env.py"))["final_error"](1000) < 0.7


@pytest.mark.parametrize("name", EXPECTED_ACTIONS)
def test_stored_policy_gives_the_same_action(name):
    agent = maniploco_agents.load(FIXTURES / name if (FIXTURES / name).exists() else name)
    for key, value in agent.predict(build_observation(agent.shapes))[0].items():
        np.testing.assert_allclose(value, EXPECTED_ACTIONS[name][key], atol=1e-5)


@pytest.mark.parametrize(("name", "task"), [("wholebody-unified", "wholebody"), ("husky-td3", "husky")])
def test_stored_run_resumes_and_scores(cli, name, task):
    run = Run(Path(shutil.copytree(FIXTURES / name, "run")))
    rows = run.read_progress()
    assert cli("train", task, "--out", run.path, "--resume", "--steps", 96)[0] == 0
    assert run.read_progress()[: len(rows)] == rows and run.read_progress()[-1]["step"] == 96
    assert cli("eval", run.path, "--episodes", 1, "--env", "max_episode_steps=2")[0] == 0


def test_stored_export_opens_in_the_node_and_gives_the_same_action():
    assert ExportedPolicy(FIXTURES / "wholebody.onnx").task.options.controller == "observe"
    session = open_session(FIXTURES / "wholebody.onnx")
    observation = build_observation({each.name: (1, *each.shape[1:]) for each in session.get_inputs()})
    (legs,) = session.run(["legs"], {key: values.astype(np.float32) for key, values in observation.items()})
    np.testing.assert_allclose(legs[0], EXPECTED_ACTIONS["wholebody-unified"]["legs"], atol=1e-4)


def test_stored_demonstration_replays():
    commands = read_demonstration(FIXTURES / "demonstration.csv")
    assert len(commands) == 5 and commands[-1]["vx"] == pytest.approx(0.2)


def test_stored_comparison_keeps_its_runs():
    stored = json.loads(Path(shutil.copytree(FIXTURES / "comparison", "out"), "results.json").read_text())
    command = ["maniploco/WholeBodyTracking-v0", "--engine", "mujoco", "--steps", "8e6", "--seeds", "1", "--out", "out"]
    env = ["--env", "reward=paper", "gains=paper", "orientation=so3"]
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/compare.py", *command, *env, "--algos", "unified-ppo"], check=True
    )
    assert json.loads(Path("out/results.json").read_text())["runs"] == stored["runs"]
