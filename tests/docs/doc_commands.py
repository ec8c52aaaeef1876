"""Runs the docs' commands on tiny budgets: `make test-docs`. That takes minutes, so `make test` only parses them."""

import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import calibration
from ros_rig import Rig
from test_docs import ROOT, find_code_blocks

RUN_ELSEWHERE = (
    "make ",
    "pip install",  # make test-install
    "install_pybullet.py",  # make install
    "conda ",  # make test-conda
    "-m venv",  # make test-robot
    "robot/bin/",
    "--teleop",  # test_commanding.py, under a virtual display
    "--viewer",  # test_viewer.py, in a browser
    "--format lerobot",  # LeRobot pins PyTorch; test_recording.py runs where it is installed
    "--engine warp",  # needs a GPU; test_warp.py uses the CPU device
    "benchmarks/gpu.py",
    "--ray-address",  # test_cluster.py
    "ros2 ",  # ROS's wheels lack this command; test_ros.py makes the same calls through rclpy
)
SMALL_BUDGET_OPTIONS = {
    "train": ["--steps", "13000"],
    "eval": ["--episodes", "1", "--env", "max_episode_steps=20"],
    "play": ["--json", "--env", "max_episode_steps=20"],
    "record": ["--episodes", "1"],
    "train-estimator": ["--images", "40", "--steps", "2"],
    "compare": ["--steps", "13000", "--seeds", "1", "--episodes", "1"],
    "benchmarks/tune.py": ["--steps", "13000", "--trials", "1", "--episodes", "1"],
}


def create_fixture_files(directory):
    """Create the files that the docs assume the reader has."""
    shutil.copytree(ROOT / "examples", directory, dirs_exist_ok=True)
    (directory / "benchmarks").symlink_to(ROOT / "benchmarks")
    (directory / "my_package.py").write_text("from plain_torch import ActorCritic as MyAgent")
    (directory / "demo.csv").write_text(find_code_blocks("csv")[0].values[0])
    header = [f"{part}_{axis}" for part in ("hand", "tag") for axis in ("x", "y", "z", "qw", "qx", "qy", "qz")]
    rows = (sum(hand + tag, ()) for hand, tag in zip(*calibration.record_pairs("base", 8, 0)[:2], strict=True))
    (directory / "pairs.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in (header, *rows)))


def run_command(directory, program, command, *args):
    argv = [Path(sys.executable).with_name(program), command, *args, *SMALL_BUDGET_OPTIONS.get(command, [])]
    if command.startswith("ros-"):
        with closing(Rig(directory)) as rig:
            rig.start(command, *args)
            rig.wait(lambda: f"maniploco_{command.removeprefix('ros-')}" in rig.node_names())
            rig.pause(5)  # which raises if the node ends
    elif program == "tensorboard":
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as server:
            is_serving = any("http://localhost" in line for line in server.stderr)
            server.terminate()
        assert is_serving
    else:
        subprocess.run(argv, check=True)


def test_documented_commands_run(tmp_path, monkeypatch):
    create_fixture_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    lines = [line for block in find_code_blocks("sh") for line in block.values[0].splitlines()]
    for line in ("maniploco train wholebody --out runs/demo", *lines):
        if not any(word in line for word in RUN_ELSEWHERE):
            run_command(tmp_path, *shlex.split(line, comments=True))
