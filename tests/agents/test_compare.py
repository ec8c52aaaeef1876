"""`maniploco compare` and benchmarks/compare.py, run as users run it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import tune
from helpers import assert_usage_error
from scipy import stats

import maniploco_agents
from maniploco_agents.comparison import paper_measures, runner
from maniploco_agents.comparison.latent import ShuffledLatent, compute_probe_r2, freeze_latent
from maniploco_agents.comparison.report import format_table
from maniploco_agents.comparison.statistics import compute_half_interval, estimate_interquartile_mean
from maniploco_agents.runs.directory import Run

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_half_interval_uses_t_distribution():
    assert compute_half_interval(np.array([1.0, 2.0, 3.0])) == pytest.approx(4.3027 / np.sqrt(3), abs=1e-4)


def test_interquartile_mean_ignores_outliers_and_its_interval_matches_scipy():
    values = [3.0, 1000, 2, 5, 4, -50, 6, 1]
    estimate = estimate_interquartile_mean(values)
    assert estimate.value == (2 + 3 + 4 + 5) / 4 and estimate == estimate_interquartile_mean(values[::-1])
    values = np.random.default_rng(0).normal(size=20)
    expected = stats.bootstrap((values,), partial(stats.trim_mean, proportiontocut=0.25), method="percentile", rng=1)
    assert estimate_interquartile_mean(values)[1:] == pytest.approx(expected.confidence_interval, abs=0.03)


def test_table_shows_interquartile_mean():
    common = {"algo": "a", "steps": 1, "seconds": 1, "actor_inputs": [], "critic_is_privileged": False}
    runs = [common | {"seed": seed, "scores": {"return": value}} for seed, value in enumerate((1, 2, 4, 9))]
    assert "| `a` | IQM |  |  | 3 [1, 9] |" in format_table(runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--algos", "one or more"),
        ("--algos ppo --seeds 0", "at least 1"),
        ("--algos ppo --steps 1 --minutes 1", "not allowed"),
    ],
)
def test_invalid_comparison_writes_nothing(cli, tmp_path, options, message):
    assert assert_usage_error(cli("compare", "husky", "--out", tmp_path / "out", *options.split()), message)
    assert not list(tmp_path.iterdir())


def test_comparison_scores_baselines_without_training(tmp_path):
    options = [
        "--algos",
        "controller",
        "untrained",
        "--seeds",
        "2",
        "--episodes",
        "2",
        "--env",
        "max_episode_steps=150",
    ]
    subprocess.run([sys.executable, BENCHMARKS / "compare.py", "wholebody", *options], cwd=tmp_path, check=True)
    results = json.loads((tmp_path / "runs/comparison/results.json").read_text())
    runs, estimate = results["runs"], results["iqm"]["untrained"]["return"]
    assert [estimate["low"], estimate["high"]] == sorted(run["scores"]["return"] for run in runs[1:])
    assert [(run["algo"], run["steps"]) for run in runs] == [("controller", 0), ("untrained", 0), ("untrained", 0)]
    assert runs[0]["scores"]["ee_position_error"] < 0.04 < runs[1]["scores"]["ee_position_error"]


def test_comparison_runs_external_agent_reports_failure_and_rejects_changed_env(tmp_path, cli, monkeypatch):
    command = "compare husky --seeds 1 --engine mujoco --steps 160 --episodes 1 --env max_episode_steps=3"

    def run_compare(*args):
        program = [sys.executable, "-m", "maniploco_agents"]
        return subprocess.run([*program, *command.split(), *args], capture_output=True, text=True)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("from stable_baselines3 import A2C\nclass Agent(A2C): pass\nclass Broken: pass\n")
    first = run_compare("--algos", "mine:Broken", "mine:Agent")
    out = tmp_path / "runs/comparison"
    results = json.loads((out / "results.json").read_text())
    assert first.returncode == 1 and "mine:Broken, seed 0, failed" in first.stderr and "`mine:Agent`" in first.stdout
    assert [(run["algo"], run["steps"], run["scores"]["episodes"]) for run in results["runs"]] == [
        ("mine:Agent", 160, 1)
    ]
    assert (out / "curves.png").stat().st_size > 0

    (tmp_path / "mine.py").unlink()  # so that training or scoring again would fail
    shutil.rmtree(out / "mine_Agent")
    assert run_compare("--algos", "mine:Agent").stdout == first.stdout
    status, _, error = cli(*command.split(), "--algos", "ppo", "--env", "object=ball")
    assert status == 1 and "holds runs with env" in error


def test_repeated_interrupts_save_the_run_and_end_the_comparison(tmp_path):
    run = Run(tmp_path / "a2c/seed-0")
    command = [sys.executable, BENCHMARKS / "compare.py", "Pendulum-v1", "--algos", "a2c", "--steps", "2e5"]
    process = subprocess.Popen([*command, "--out", tmp_path], start_new_session=True)
    try:
        while not run.read_progress() and process.poll() is None:
            time.sleep(0.05)
        for _ in range(3):
            process.send_signal(signal.SIGINT)
            time.sleep(0.01)
        assert process.wait(120) in (130, -signal.SIGINT)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert run.checkpoint.exists() and not (run.path / "scores.json").exists()


def test_paper_measures_of_shipped_policy_are_in_range():
    path = Run.find("wholebody-hints").path
    scores = paper_measures.compute_measures(maniploco_agents.load(path), path, 2, 0)
    assert 0 < scores["latent_gap"] < 2 * scores["latent_spread"] and 0.02 < scores["workspace_m3"] < 1.5
    assert scores["expert_vx_error"] != scores["test_vx_error"] < 0.2
    assert scores["mujoco_ee_position_error"] < 0.03


def test_search_covers_each_range_with_few_trials():
    space = {"rate": {"loguniform": [1e-5, 1e-1]}, "network": {"width": {"choice": [[8], [16]]}}}
    trials = tune.sample_space(space, 4, np.random.default_rng(0))
    assert sorted(np.floor(np.log10(trial["rate"])) for trial in trials) == [-5, -4, -3, -2]
    assert sorted(trial["network"]["width"] for trial in trials) == [[8], [8], [16], [16]]
    with pytest.raises(ValueError, match="did you mean 'uniform'"):
        tune.sample_space({"rate": {"unifrom": [0, 1]}}, 4, np.random.default_rng(0))


def test_scores_are_never_filed_under_other_terms(tmp_path, monkeypatch, cli):
    def run_comparison(steps, episodes):
        (tmp_path / "out/results.json").unlink(missing_ok=True)
        options = f"--steps {steps} --episodes {episodes} --seeds 1 --env max_episode_steps=3 --config small.toml"
        status, _, error = cli(*f"compare husky --algos td3 stable_baselines3:A2C --out out {options}".split())
        return status, json.loads((tmp_path / "out/results.json").read_text()), error

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "run_in_subprocess", lambda work, directory: work(directory))
    (tmp_path / "small.toml").write_text(
        'engine = "mujoco"\nnum_envs = 2\ntd3.settings = { learning_starts = 8, buffer_size = 50, batch_size = 4 }'
    )
    td3, external = run_comparison(20, 1)[1]["runs"]
    assert (
        td3["config"]["train_env"] == external["config"]["train_env"] == {"near_starts": 0.5, "max_episode_steps": 64}
    )
    assert [(run["steps"], run["scores"]["episodes"]) for run in run_comparison(20, 2)[1]["runs"]] == [(20, 2)] * 2
    status, results, error = run_comparison(40, 2)
    assert (status, results["runs"]) == (1, []) and "steps = 40" in error


def test_probe_scores_held_out_samples():
    latents = np.random.default_rng(0).normal(size=(4000, 3))
    is_held_out, noise = np.arange(4000) % 2 == 1, latents[:, 2]
    assert compute_probe_r2(latents[:, :2], 3 + latents[:, 0] + noise, is_held_out) == pytest.approx(0.5, abs=0.04)
    assert compute_probe_r2(latents, np.where(is_held_out, -noise, noise), is_held_out) == pytest.approx(-3, abs=0.05)


def test_frozen_latent_ignores_the_history_and_leaves_the_agent_unchanged(make):
    agent = maniploco_agents.load("wholebody-terrain")
    observation, _ = make(agent.config.env_id, 2, engine="mujoco").reset(seed=0)
    expected = agent.predict(observation)[0]["legs"]
    frozen = freeze_latent(agent, agent.model.policy.estimate(torch.tensor(observation["history"]))[1].detach())
    frozen_actions = frozen.predict(observation)[0]["legs"]
    np.testing.assert_allclose(frozen_actions[1], expected[1], atol=1e-5)
    np.testing.assert_allclose(ShuffledLatent(agent).predict(observation)[0]["legs"][0], frozen_actions[0], atol=1e-5)
    assert np.abs(frozen_actions[0] - expected[0]).max() > 1e-3
    np.testing.assert_array_equal(agent.predict(observation)[0]["legs"], expected)
