"""Evaluation during training, callbacks, and the logs."""

import csv
import json
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_usage_error
from stable_baselines3.common.callbacks import BaseCallback

import maniploco_agents
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.directory import Run
from maniploco_agents.training import periodic_evaluation

SETTINGS = {
    "unified-ppo": "n_steps = 8",
    "ppo": "n_steps = 8, batch_size = 8",
    "td3": "learning_starts = 8, batch_size = 8, buffer_size = 200, gradient_steps = 1",
    "plain_torch:ActorCritic": "",
}


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")

    def train(algo, *options, out="run"):
        (config := tmp_path / "config.toml").write_text(f"num_envs = 2\nsettings = {{ {SETTINGS[algo]} }}")
        task = ("husky", "--engine", "mujoco", "--env", "max_episode_steps=3", "--eval-episodes", 2, "--steps", 48)
        return cli("train", *task, "--algo", algo, "--config", config, "--out", tmp_path / out, *options)

    return train


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


def read_evaluations(run):
    return {row["step"]: row["eval/return"] for row in run.read_progress() if "eval/return" in row}


@pytest.mark.parametrize("algo", SETTINGS)
def test_evaluation_changes_no_weight_and_keeps_the_best_checkpoint(cli, train, run, tmp_path, algo):
    assert train(algo, "--eval-every", 0, out="plain")[0] == 0 == train(algo, "--eval-every", 16)[0]
    assert list(returns := read_evaluations(run)) == [16, 32, 48] and not read_evaluations(Run(tmp_path / "plain"))
    models = [maniploco_agents.load(path, algo).model for path in (run.path, tmp_path / "plain")]
    weights = [(model.net if ":" in algo else model.policy).state_dict() for model in models]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    best = Checkpoint.read(run.best_checkpoint)
    options = ("--algo", algo, "--engine", "mujoco", "--episodes", 2, "--seed", periodic_evaluation.EVALUATION_SEED)
    score = json.loads(cli("eval", run.path, "--checkpoint", "best", *options, "--json")[1])["return"]
    assert score == best.notes["scores"]["return"] == pytest.approx(max(returns.values()), rel=1e-4)


@pytest.mark.parametrize("algo", ["ppo", "plain_torch:ActorCritic"])
def test_best_checkpoint_survives_worse_ones_and_a_resume(train, run, monkeypatch, algo):
    scores = iter([(0.0, 9.0), (0.5, 1.0), (0.5, 0.0), (0.0, 20.0)])
    monkeypatch.setattr(
        periodic_evaluation, "evaluate", lambda *_, **__: dict(zip(("success", "return"), next(scores), strict=True))
    )
    assert train(algo, "--eval-every", 16)[0] == 0 == train(algo, "--eval-every", 16, "--resume", "--steps", 64)[0]
    assert (Checkpoint.read(run.best_checkpoint).steps, list(read_evaluations(run))) == (32, [16, 32, 48, 64])
    best, last = (maniploco_agents.load(run.path, algo, checkpoint=kind) for kind in ("best", "last"))
    observation = {"state": best.observation_space["state"].sample() / 100}
    assert best.predict(observation)[0]["arm"].tolist() != last.predict(observation)[0]["arm"].tolist()


def test_automatic_evaluation_is_limited_by_its_time(cli, train, run, tmp_path, monkeypatch):
    assert train("ppo", out="short")[0] == 0 and not Run(tmp_path / "short").best_checkpoint.exists()
    assert cli("eval", tmp_path / "short", "--checkpoint", "best", "--episodes", 1, "--engine", "mujoco")[0] == 0
    assert assert_usage_error(cli("eval", "legged-pick", "--checkpoint", "best"), "is not one")
    monkeypatch.setattr(periodic_evaluation, "TRAINING_STEPS_PER_EVALUATION_STEP", 2)  # a period of 12 steps
    monkeypatch.setattr(periodic_evaluation, "MAX_TIME_FRACTION", 1e-6)
    assert train("ppo")[0] == 0 and list(read_evaluations(run)) == [16, 48]


def test_failed_automatic_evaluation_does_not_end_the_run(train, run, monkeypatch):
    monkeypatch.setattr(periodic_evaluation, "TRAINING_STEPS_PER_EVALUATION_STEP", 2)
    monkeypatch.setattr(periodic_evaluation, "EVALUATION_SEED", -1)
    status, _, error = train("ppo")
    assert (status, error.count("one failed"), Checkpoint.read(run.checkpoint).steps) == (0, 1, 48)
    assert assert_usage_error(train("ppo", "--eval-every", 16, out="explicit"), "seed must be")


class StopEarly(BaseCallback):
    def _on_step(self):
        self.logger.record("mine/calls", self.n_calls)
        return self.num_timesteps < 20


class RecordEnd(BaseCallback):
    def _on_step(self):
        return True

    def _on_training_end(self):
        self.final_steps = self.num_timesteps


END_RECORDER = RecordEnd()


def test_callbacks_log_stop_and_see_the_end(train, run):
    assert train("unified-ppo", "--callbacks", "test_monitoring:StopEarly")[0] == 0
    assert (Checkpoint.read(run.checkpoint).steps, run.read_progress()[-1]["mine/calls"]) == (20, 10)
    assert train("unified-ppo", "--callbacks", "test_monitoring:END_RECORDER", "--resume")[0] == 0
    assert END_RECORDER.final_steps == 48  # within a rollout


@pytest.mark.parametrize(
    ("algo", "name", "message"),
    [
        ("ppo", "test_monitoring:Missing", "cannot import"),
        ("ppo", "test_monitoring:SETTINGS", "not dict"),
        ("ppo", "stable_baselines3.common.callbacks:CheckpointCallback", "must take no arguments"),
        ("plain_torch:ActorCritic", "test_monitoring:StopEarly", "saves itself"),
    ],
)
def test_invalid_callback_is_refused(train, run, algo, name, message):
    assert assert_usage_error(train(algo, "--callbacks", name), message) and not run.path.exists()


def test_csv_holds_every_row_and_later_columns(train, run):
    assert train("ppo", "--eval-every", 0)[0] == 0 == train("ppo", "--eval-every", 80, "--resume", "--steps", 96)[0]
    with run.progress_csv.open(newline="") as file:
        rows = [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
    assert rows == run.read_progress() and "eval/return" in rows[-1].keys() - rows[0].keys()


def test_missing_wandb_is_reported_before_anything_is_written(train, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert assert_usage_error(train("ppo", "--wandb", "test"), "maniploco[wandb]") and not run.path.exists()


def test_wandb_gets_the_rows_offline_under_one_id(train, run, tmp_path, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        assert train("ppo", "--wandb", "test")[0] == 0 == train("ppo", "--wandb", "test", "--resume", "--steps", 64)[0]
    finally:
        wandb.teardown()
    files = list(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    assert str(run.read_progress()[-1]["time/steps_per_second"]).removesuffix(".0").encode() in max(files).read_bytes()
