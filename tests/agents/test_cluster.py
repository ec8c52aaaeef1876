"""Ray, on a real cluster of two nodes that listens on loopback alone."""

import json
import os
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from maniploco_agents.cluster.connection import build_private_environment, connected
from maniploco_agents.runs.directory import Run

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
HUSKY = ("husky", "--engine", "mujoco", "--env", "max_episode_steps=20")
TWO_NODE_SCRIPT = """
import signal
from ray.cluster_utils import Cluster
cluster, sizes = Cluster(), {"num_cpus": 1, "object_store_memory": 10**8}
nodes = [cluster.add_node(**sizes, include_dashboard=False), cluster.add_node(**sizes)]
print("ready", cluster.address, *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
signal.pause()
"""


class Cluster:
    def __init__(self, stack, home):
        self.stack, self.environment = stack, os.environ | build_private_environment(home)
        process, output = self.start_python("-c", TWO_NODE_SCRIPT), [""]
        while not output[-1].startswith("ready"):
            output.append(process.stdout.readline())
            assert output[-1], output
        _, self.address, *raylets = output[-1].split()
        self.nodes = [psutil.Process(int(pid)) for pid in raylets]

    def start_python(self, *args):
        command = [sys.executable, *map(str, args)]
        process = subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.stack.callback(kill_process_tree, process)
        return process

    def find_workers(self, title):
        """Return, for each node, the processes whose command line contains `title`."""

        def has_title(process):
            try:
                return title in " ".join(process.cmdline())
            except psutil.Error:
                return False

        return [list(filter(has_title, node.children(recursive=True))) for node in self.nodes]


def kill_process_tree(process):
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            each.kill()
    process.wait()
    process.stdout.close()


def wait_until(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("home"))


def test_cluster_envs_match_local_envs(cluster):
    script = f"""
import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from maniploco_agents.cluster.connection import connected
with connected("{cluster.address}") as ray:
    from maniploco_agents.cluster.vector_env import ClusterVectorEnv
    name, kwargs = "maniploco/HuskyPick-v0", dict(engine="mujoco", max_episode_steps=3)
    remote = ClusterVectorEnv(name, 5, kwargs, stagger=False)
    local = gym.make_vec(name, 5, autoreset_mode="SameStep", **kwargs)
    assert len(remote.actors) == 2 and data_equivalence(remote.reset(seed=1)[0], local.reset(seed=1)[0], exact=True)
    for action in [local.action_space.sample() for _ in range(5)]:
        assert data_equivalence(remote.step(action), local.step(action), exact=True)
    node_ids = [actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for actor in remote.actors]
    assert len(set(ray.get(node_ids))) == 2
"""
    process = cluster.start_python("-c", script)
    output = process.communicate()[0]
    assert process.returncode == 0, output


def test_training_uses_both_nodes_and_recovers_from_worker_loss(cluster, tmp_path):
    run = Run(tmp_path)
    options = ("--algo", "unified-ppo", "--steps", 12_000, "--out", tmp_path, "--ray-address", cluster.address)
    process = cluster.start_python("-m", "maniploco_agents", "train", *HUSKY, *options)
    wait_until(run.read_progress, process)
    wait_until(lambda: list(map(len, cluster.find_workers("ray::Shard"))) == [1, 1], process)
    cluster.find_workers("ray::Shard")[1][0].kill()
    output = process.communicate()[0]
    assert process.returncode == 0 and "worker was lost" in output and run.read_progress()[-1]["step"] >= 12_000, output


def test_comparison_distributes_runs_and_recovers_from_worker_loss(cluster, tmp_path):
    options = ("--algos", "a2c", "--seeds", 2, "--steps", 2048, "--episodes", 1, "--out", tmp_path)
    process = cluster.start_python(BENCHMARKS / "compare.py", *HUSKY, *options, "--ray-address", cluster.address)
    wait_until(lambda: all(cluster.find_workers("ray::_work_remotely")), process)
    cluster.find_workers("ray::_work_remotely")[1][0].kill()
    output = process.communicate()[0]
    assert process.returncode == 0 and "continues on another" in output, output
    assert [run["steps"] for run in json.loads((tmp_path / "results.json").read_text())["runs"]] == [2048, 2048]


def test_tuning_writes_the_best_trial_as_a_config(cluster, tmp_path):
    (tmp_path / "space.toml").write_text("policy_kwargs.log_std_init = { uniform = [-2, -1] }")
    options = ("--algo", "a2c", "--trials", 2, "--steps", 1024, "--episodes", 2, "--out", tmp_path / "out")
    process = cluster.start_python(
        BENCHMARKS / "tune.py",
        HUSKY[0],
        tmp_path / "space.toml",
        *HUSKY[1:],
        *options,
        "--ray-address",
        cluster.address,
    )
    output = process.communicate()[0]
    assert process.returncode == 0, output
    trials = json.loads((tmp_path / "out/trials.json").read_text())["trials"]
    best = max(trials, key=lambda trial: trial["return"])
    preset, drawn = (trial["settings"] for trial in trials)
    assert preset == {} and -2 <= drawn["policy_kwargs"]["log_std_init"] <= -1
    assert tomllib.loads((tmp_path / "out/best.toml").read_text())["settings"] == best["settings"]


def test_ray_is_not_imported_unless_requested(tmp_path):
    script = f"""
import sys
from maniploco_agents.cli import main
assert main([*{("train", *HUSKY)}, "--algo", "a2c", "--steps", "1024", "--out", {str(tmp_path)!r}]) == 0
assert "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_private_cluster_uses_loopback_even_if_ray_was_imported_first(monkeypatch):
    import ray
    from ray._private import ray_constants, services
    from ray._raylet import AuthenticationMode, get_authentication_mode

    def record_settings(*args, **kwargs):
        settings.extend([services.get_node_ip_address(), get_authentication_mode()])

    settings = []
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "the network's address")
    monkeypatch.setattr(ray, "init", record_settings)
    with connected(None):
        assert settings == ["127.0.0.1", AuthenticationMode.TOKEN]
