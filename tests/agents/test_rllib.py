"""RLlib's APPO, and RLlib on our ids. RLlib pins Gymnasium, so `make test-rllib` installs it separately."""

import importlib.util
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from maniploco_agents.runs.directory import Run

pytest.importorskip("tree", reason="needs the extra [rllib]")
EXAMPLES = Path(__file__).parents[2] / "examples"
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run_python(*args):
    return subprocess.run([sys.executable, *map(str, args)], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_appo_trains_resumes_and_scores(tmp_path):
    train = ("-m", "maniploco_agents", "train", "husky", "--algo", "appo", "--engine", "mujoco", "--out", tmp_path)
    run_python(*train, "--steps", 6000)  # normalizer calibration takes the first 4,096
    steps = Run(tmp_path).read_progress()[-1]["step"]
    run_python(*train, "--steps", steps + 1, "--resume")
    assert Run(tmp_path).read_progress()[-1]["step"] > steps >= 6000
    assert (
        json.loads(run_python("-m", "maniploco_agents", "eval", tmp_path, "--episodes", 2, "--json"))["episodes"] == 2
    )


def test_appo_starts_its_target_network_with_the_given_noise(tmp_path):
    config, out = tmp_path / "frozen.toml", tmp_path / "run"
    config.write_text("[settings]\nlr = 0.0\nlog_std_init = -2.0\ntarget_network_update_freq = 1000\n")
    options = ("--algo", "appo", "--engine", "mujoco", "--steps", 6000, "--config", config, "--out", out)
    run_python("-m", "maniploco_agents", "train", "husky", *options)
    weights = load_file(next(out.glob("agent-*/network.safetensors")))
    assert weights["_old_pi.log_std"].tolist() == weights["pi.log_std"].tolist() == [-2.0] * 6


def test_appo_can_be_tuned(tmp_path):
    search = (BENCHMARKS / "tune.py", "husky", BENCHMARKS / "spaces/husky-appo.toml", "--algo", "appo")
    run_python(*search, "--engine", "mujoco", "--trials", 1, "--steps", 6000, "--episodes", 1, "--out", tmp_path)
    assert tomllib.loads((tmp_path / "best.toml").read_text()) == {"algo": "appo", "settings": {}}


def test_rllib_example_runs():
    assert run_python(EXAMPLES / "with_rllib.py").count("return ") == 2


# Importing RL Zoo here would patch Gymnasium's TimeLimit for every later test.
@pytest.mark.skipif(not importlib.util.find_spec("rl_zoo3"), reason="needs RL Zoo")
def test_rl_zoo_trains_on_a_flat_id(tmp_path):
    env = (
        "--env",
        "maniploco/HuskyPickFlat-v0",
        "--gym-packages",
        "maniploco_envs",
        "--conf-file",
        EXAMPLES / "zoo.yml",
    )
    run_python("-m", "rl_zoo3.train", "--algo", "ppo", *env, "-n", 2048, "--eval-freq", -1, "--log-folder", tmp_path)
    assert list(tmp_path.rglob("*.zip"))
