"""Parsing of the command line."""

import subprocess
import sys

import pytest
from helpers import assert_usage_error

from maniploco_agents.cli import COMMANDS, parse_command


def test_repeated_env_options_are_merged_and_counts_take_exponents():
    command = parse_command(["train", "husky", "--env", "a=1", "b=[1]", "--steps", "1e6", "--env", "c=True", "a=x"])
    assert (command.task, command.steps, command.env_keywords) == ("husky", 10**6, {"a": "x", "b": [1], "c": True})


def test_everything_after_ros_args_goes_to_ros():
    command = parse_command(["ros-simulator", "husky", "--seed", "3", "--ros-args", "-p", "a:=1", "--help"])
    assert (command.seed, command.ros_args, command.allow_network) == (3, ("-p", "a:=1", "--help"), False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name a command: list, train"),
        ("trian", "did you mean 'train'"),
        ("export", "Missing from maniploco export: POLICY --out FILE.onnx"),
        ("train husky --stepss 3", "Perhaps you meant: --steps"),
        ("train husky --steps", "Missing value for argument '--steps'"),
        ("train husky --engine mujocco", "--engine: unknown value 'mujocco' (did you mean 'mujoco'?)"),
        ("train husky --minutes long", "--minutes: could not convert"),
        ("train husky --env", "KEY=VALUE"),
        ("play husky --teleop --servo", "--servo is not allowed with --teleop"),
    ],
)
def test_invalid_syntax_is_one_line(cli, line, message):
    assert assert_usage_error(cli(*line.split()), message)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_has_help(cli, name):
    status, out, _ = cli(name, "--help")
    assert status == 0 and "Modules that register" in out and f"  {name} " in cli("--help")[1]


def test_parsing_imports_no_slow_library():
    script = (
        "import sys; from maniploco_agents.cli import parse_command; parse_command(['train', 'husky'])\n"
        "sys.exit(bool({'torch', 'numba', 'pydantic'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
