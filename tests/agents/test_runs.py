"""The command line, and the guarantees of a run directory."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import psutil
import pytest
import torch
from helpers import HUSKY, assert_usage_error, is_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import maniploco_agents
import maniploco_envs
from maniploco_agents.inference import evaluation
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.config import ALGORITHMS, read_presets, resolve
from maniploco_agents.runs.directory import Run
from maniploco_agents.training import metrics, trainer
from maniploco_agents.training.environments import make_local_envs
from maniploco_agents.vec_env import derive_seed
from maniploco_envs.core.spaces import flatten
from maniploco_envs.tasks.husky.scripted import scripted_action

COMMAND = [sys.executable, "-m", "maniploco_agents"]


def read_weights(directory):
    return Checkpoint.read(Run(directory).checkpoint).parameters["policy"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def copied_run(tmp_path):
    return Run(Path(shutil.copytree(Run.find("wholebody-hints").path, tmp_path / "copy")))


def test_list_shows_every_task(cli):
    status, out, _ = cli("list")
    assert status == 0 and all(entry.id in out for entry in maniploco_envs.TASKS.values())
    assert (
        "shipped: wholebody, wholebody-hints\n" in out
        and "shipped: legged-pick (a script), legged-pick-learned\n" in out
    )


# For the others, see test_rllib.py, test_hierarchical.py and test_dagger.py.
@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if name not in ("appo", "command-ppo", "dagger")])
def test_every_algorithm_trains_resumes_and_predicts_in_dict_spaces(cli, make, tmp_path, task, algo):
    config, out = tmp_path / "short.toml", tmp_path / "run"
    off_policy = "learning_starts = 32\nbuffer_size = 1000"
    short = {"td3": off_policy, "sac": off_policy, "ppo": "n_steps = 16\nbatch_size = 64"}
    config.write_text(f"num_envs = 4\n[settings]\n{short.get(algo, 'n_steps = 16')}")
    train = ["train", task, "--engine", "mujoco", "--out", out]
    assert cli(*train, "--algo", algo, "--config", config, "--steps", 64)[0] == 0
    assert cli(*train, "--resume", "--steps", 192)[0] == 0
    assert Run(out).read_progress()[-1]["step"] == 192

    agent, env = maniploco_agents.load(out), make(maniploco_envs.TASKS[task].id, 3, engine="mujoco")
    observation, _ = env.reset(seed=0)
    action = agent.predict(observation)[0]
    assert action in env.action_space and agent.predict(observation, deterministic=False)[0] in env.action_space
    assert agent.predict({key: values[0] for key, values in observation.items()})[0] in env.single_action_space
    torch_action = agent.model.policy.predict(
        observation if algo == "unified-ppo" else flatten(observation, (3,)), deterministic=True
    )[0]
    columns = agent.packing.slices["arm"]
    np.testing.assert_allclose(agent.packing.pack(action, (3,))[:, columns], torch_action[:, columns], atol=1e-5)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_any_registered_id_trains_and_scores(cli, tmp_path, env_id):
    assert cli("train", env_id, "--algo", "a2c", "--steps", 512, "--out", tmp_path)[0] == 0
    assert json.loads(cli("eval", tmp_path, "--episodes", 2, "--json")[1])["episodes"] == 2


def test_run_stops_at_time_budget(cli, tiny):
    assert cli("train", "wholebody", *tiny, "--minutes", 0.01)[0] == 0
    saved = Checkpoint.read(Run(tiny[-1]).checkpoint)
    assert saved.notes["seconds"] >= 0.6 and saved.counters["num_timesteps"] < resolve("wholebody").steps


def test_every_preset_resolves(task, engine):
    for name in read_presets(maniploco_envs.TASKS[task].id).by_name:
        assert resolve(task, algo=name, engine=engine).algorithm in ALGORITHMS


def test_resuming_continues_schedules_and_logs(cli, tiny, task, engine):
    run, train = Run(tiny[-1]), ["train", task, "--engine", engine, *tiny, "--env", "history=4"]
    assert cli(*train, "--steps", 96)[0] == 0
    saved = Checkpoint.read(run.checkpoint).parameters["policy.optimizer"]
    assert cli(*train, "--steps", 128, "--resume")[0] == 0
    rows = run.read_progress()
    assert [row["step"] for row in rows] == [32, 64, 96, 128]
    max_mixing = run.read_config().settings.get("max_mixing", 1)
    assert [row["train/beta"] for row in rows] == pytest.approx(np.array([0.032, 0.064, 0.096, 0.128]) * max_mixing)
    assert [row["train/lambda"] for row in rows] == pytest.approx([0.0032, 0.0064, 0.0096, 0.0128])
    assert 0.599 < rows[3]["train/learning_rate"] / saved["param_groups"][0]["lr"] < 1.201
    resumed = Checkpoint.read(run.checkpoint).parameters["policy.optimizer"]
    assert resumed["state"][0]["step"] == saved["state"][0]["step"] * 4 / 3
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("adaptation/latent_gap")] == [32, 64, 96, 128]
    assert any(tag.startswith("reward/") for tag in events.Tags()["scalars"])
    assert "metrics/reward_locomotion" in events.Tags()["scalars"]


class SimulatedKill(BaseException):
    pass


@pytest.mark.parametrize(("kill_step", "eval_every"), [(32, 0), (64, 0), (64, 64), (96, 0)])
def test_kill_after_a_checkpoint_loses_no_row(cli, tiny, monkeypatch, kill_step, eval_every):
    run, write = Run(tiny[-1]), Checkpoint.write
    train = ["train", "wholebody", "--engine", "mujoco", *tiny, "--steps", 96, "--eval-every", eval_every]
    train += ["--env", "max_episode_steps=4", "--resume"]

    def write_and_kill(checkpoint, path):
        write(checkpoint, path)
        if checkpoint.steps == kill_step:
            raise SimulatedKill

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(metrics, "CHECKPOINT_PERIOD_SECONDS", -1)
        patch.setattr(Checkpoint, "write", write_and_kill)
        cli(*train)
    assert kill_step not in [row["step"] for row in run.read_progress()]
    checkpoint = Checkpoint.read(run.checkpoint)
    assert checkpoint.notes.keys() - checkpoint.drop_optimizers().notes.keys() == {"pending_row"}
    assert cli(*train)[0] == 0
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("train/lambda")
    assert [row["step"] for row in run.read_progress()] == [event.step for event in events] == [32, 64, 96]
    assert [event.value for event in events] == pytest.approx([0.0032, 0.0064, 0.0096])
    assert len(run.progress_csv.read_text().splitlines()) == 4


def test_off_policy_resume_restores_policy_and_temperature(cli, tmp_path, monkeypatch):
    (config := tmp_path / "short.toml").write_text(
        "num_envs = 2\nsettings = { learning_starts = 16, buffer_size = 99 }"
    )
    run = Run(tmp_path / "run")
    train = ["train", "Pendulum-v1", "--algo", "stable_baselines3:SAC", "--config", config, "--out", run.path]
    assert cli(*train, "--steps", 32)[0] == 0
    before = Checkpoint.read(run.checkpoint).notes["variables"]["log_ent_coef"]
    monkeypatch.delattr(gym.spaces.Box, "sample")  # no action may be random now
    assert cli(*train, "--steps", 40, "--resume")[0] == 0  # too few to refill the buffer, so nothing is learned
    assert Checkpoint.read(run.checkpoint).notes["variables"]["log_ent_coef"] == before != 0


@pytest.mark.parametrize(("task", "engine"), [("wholebody", "mujoco"), ("husky", "pybullet")])
def test_new_process_predicts_same_actions(cli, tiny, make_task, task, engine):
    assert cli("train", task, "--engine", engine, *tiny, "--steps", 64)[0] == 0
    agent = maniploco_agents.load(tiny[-1])
    assert agent.model.policy.onboard_normalizer.count == 64
    script = (
        "import gymnasium as gym, maniploco_agents, sys\n"
        "agent = maniploco_agents.load(sys.argv[1])\n"
        "print(agent.predict(gym.make(agent.config.env_id, engine=sys.argv[2]).reset(seed=0)[0])[0]['arm'].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tiny[-1], engine])
    assert json.loads(printed) == agent.predict(make_task().reset(seed=0)[0])[0]["arm"].tolist()


def test_seed_determines_weights_and_env_seeds_do_not_overlap(cli, tiny, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        cli("train", "wholebody", *tiny[:2], "--steps", 64, "--seed", seed, "--out", tmp_path / name)
    torch.testing.assert_close(read_weights(tmp_path / "a"), read_weights(tmp_path / "b"), rtol=0, atol=0)
    assert not read_weights(tmp_path / "a")["log_std"].equal(read_weights(tmp_path / "c")["log_std"])
    assert np.diff(sorted([0, derive_seed(0, 0), derive_seed(1, 0), derive_seed(0, 64)])).min() > 10**9


def test_run_is_never_overwritten(cli, tiny):
    train, run = ["train", "wholebody", *tiny, "--steps", 32], Run(tiny[-1])
    cli(*train)
    before = read_files(run.path)
    assert assert_usage_error(cli(*train), "--resume")
    assert assert_usage_error(cli(*train, "--resume", "--seed", 1), "seed = 1")
    assert assert_usage_error(cli(*train, "--resume", "--env", "terrain=rough"), "terrain")
    assert assert_usage_error(cli(*train, "--out", run.path.parent), "not empty")
    with run.locked():
        assert assert_usage_error(cli(*train, "--resume", "--steps", 64), "another process")
    assert cli(*train, "--resume")[0] == 0
    assert read_files(run.path) == before


def test_concurrent_progress_is_not_rolled_back(cli, tiny):
    def make_envs_after_concurrent_run(*args):
        assert cli(*train, 96)[0] == 0
        return make_local_envs(*args)

    train, run = ["train", "wholebody", *tiny, "--resume", "--steps"], Run(tiny[-1])
    cli(*train, 32)
    with pytest.raises(FileExistsError, match="has just trained"):
        trainer.train(
            resolve("wholebody", tiny[1], steps=64), run.path, resume=True, make_envs=make_envs_after_concurrent_run
        )
    assert run.read_progress()[-1]["step"] == 96


def test_format_1_run_loads_and_resumes(cli, tmp_path):
    run = Run(Path(shutil.copytree(Path(__file__).parents[1] / "fixtures/release-1/husky-ppo", tmp_path / "run")))
    observation = {"state": np.linspace(-1, 1, maniploco_agents.load(run.path).shapes["state"][0])}
    action = maniploco_agents.load(run.path).predict(observation)[0]
    np.testing.assert_allclose(action["arm"], [0.0068487, -0.1160665, 0.0287045], atol=1e-6)  # as when it was stored
    assert cli("train", "husky", "--out", run.path, "--resume", "--steps", 96)[0] == 0
    assert [row["step"] for row in run.read_progress()] == [32, 64, 96]


def test_full_disk_preserves_last_checkpoint(cli, tiny, monkeypatch):
    def raise_disk_full(descriptor):
        if "checkpoint" in next(file.path for file in psutil.Process().open_files() if file.fd == descriptor):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    train, run = ["train", "wholebody", *tiny, "--resume", "--steps"], Run(tiny[-1])
    cli(*train, 32)
    before = run.checkpoint.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        status, _, error = cli(*train, 96)
    assert status == 1 and "No space left" in error and run.checkpoint.read_bytes() == before
    assert cli(*train, 96)[0] == 0
    assert [row["step"] for row in run.read_progress()] == [32, 64, 96]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signalled_run_leaves_no_worker_and_resumes(cli, tiny, signal_number):
    run = Run(tiny[-1])
    train = ["train", "wholebody", *tiny, "--env", "num_workers=2"]
    with subprocess.Popen(
        [*COMMAND, *train, "--steps", "20000"], stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        wait_until(run.read_progress)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal_number)  # as a terminal does
        error = process.communicate()[1].decode()
    wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers))
    assert len(workers) == 1 and "Traceback" not in error
    if signal_number == signal.SIGINT:
        assert process.returncode == 130 and "--resume" in error
    assert (steps := Checkpoint.read(run.checkpoint).steps) > 0
    assert cli(*train, "--resume", "--steps", steps + 32)[0] == 0
    assert run.read_progress()[-1]["step"] == steps + 32
    assert cli("eval", run.path, "--episodes", 1, "--env", "max_episode_steps=2")[0] == 0
    assert cli("play", run.path, "--json", "--env", "max_episode_steps=2")[0] == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["train", "wholebdy"], "did you mean 'wholebody'"),
        (["train", "husky", "--algo", "unknown"], "unknown algorithm 'unknown'"),
        (["train", "husky", "--algo", "nowhere:Agent"], "cannot import"),
        (["train", "husky", "--env", "objet=cube"], "did you mean 'object'"),
        (["train", "husky", "--env", "desk_height=[0.2,0.1]"], "reversed range"),
        (["train", "husky", "--env", "cube"], "KEY=VALUE"),
        (["train", "husky", "--steps", "0"], "steps must be at least 1"),
        (["train", "husky", "--steps", "many"], "not a whole number"),
        (["train", "husky", "--device", "abacus"], "abacus"),
        (["train", "husky", "--config", "missing.toml"], "missing.toml"),
        (["eval", "husky", "--env", "seed=1"], "not by --env"),
        (["eval", "nothing"], "not a run, a checkpoint file or a shipped policy"),
        (["eval", "husky", "--episodes", "0"], "episodes must be at least 1"),
        (["eval", "wholebody", "--episodes", "1", "--env", "history=0"], "lacks the key 'history'"),
        (["play", "husky", "--video", "clip.txt"], "unknown video format"),
        (["play", "husky"], "needs a display"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    assert assert_usage_error(cli(*args), message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b'"format":"1"', b'"format":"9"'), "upgrade maniploco"),
    ],
)
def test_corrupt_or_newer_checkpoint_is_rejected(cli, copied_run, corrupt, message):
    copied_run.checkpoint.write_bytes(corrupt(copied_run.checkpoint.read_bytes()))
    assert assert_usage_error(cli("eval", copied_run.path), message)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "upgrade maniploco"),
        ('"tilt"', '"lean"', "another observation layout"),
        ("WholeBodyTracking-v0", "WholeBodyTracking-v9", "unknown environment"),
        ('"config"', "config", "damaged"),
        ('"ent_coef"', '"adaptation": "history", "ent_coef"', "another network"),
        ("maniploco/WholeBody", "planted:maniploco/WholeBody", "registered id alone"),
        ('"env": {}', '"env": {"task": "planted:Task"}', "registered id alone"),
        ('"algorithm": "unified-ppo"', '"algorithm": "planted:Agent"', "pass --algo planted:Agent"),
    ],
)
def test_modified_record_is_rejected_and_imports_nothing(cli, copied_run, monkeypatch, old, new, message):
    (copied_run.path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(copied_run.path)
    copied_run.record.write_text(copied_run.record.read_text().replace(old, new))
    assert assert_usage_error(cli("eval", copied_run.path), message)
    assert "planted" not in sys.modules


def test_evaluation_averages_exactly_the_seeded_episodes(make, monkeypatch):
    agent, env = maniploco_agents.load("husky"), make(HUSKY, engine="mujoco", max_episode_steps=50)
    agent.predict = lambda observation, *_, **__: (scripted_action(observation), None)
    distances, successes = [], []
    for seed in range(7, 12):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, _, terminated, truncated, info = env.step(scripted_action(observation))
            distances.append(info["object_distance"])
            ended = terminated or truncated
        successes.append(info["is_success"])
    monkeypatch.setitem(evaluation.MAX_ENVS, "mujoco", 2)
    scores = maniploco_agents.evaluate(agent, 5, seed=7, engine="mujoco", max_episode_steps=50)
    assert scores["episodes"] == 5 and 0 < scores["success"] == np.mean(successes) < 1
    assert scores["object_distance"] == pytest.approx(np.mean(distances))


def test_eval_prints_one_json_object(cli):
    status, out, error = cli("eval", "wholebody", "--episodes", 2, "--json", "--env", 'dynamics={"leg_strength": 0}')
    scores = json.loads(out)
    assert (status, error, scores["episodes"], scores["survival"]) == (0, "", 2, 0)
    assert scores["ee_position_error"] > 0


@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif"])
def test_play_writes_a_video(cli, tmp_path, name):
    status, out, _ = cli("play", "wholebody", "--video", tmp_path / name, "--json", "--env", "max_episode_steps=8")
    frames = imageio.mimread(tmp_path / name)
    assert (status, json.loads(out)["survival"], len(frames)) == (0, 1, 5)
    assert not is_equal(frames[0], frames[-1])
