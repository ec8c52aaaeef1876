"""The `maniploco` command. To add a subcommand, subclass `command.Command` and add it to COMMANDS."""

import os
import sys
import textwrap
import warnings
from collections.abc import Sequence

from maniploco_envs.validation import UsageError, check_choice

from ..imports import import_user_modules
from . import comparing, deploying, recording, robots, scoring, training
from .arguments import parse_arguments
from .command import Command
from .errors import exit_with_syntax_error, run_with_error_reporting

PROGRAM = "maniploco"
COMMANDS: dict[str, type[Command]] = {
    "list": training.ListTasks,
    "train": training.Train,
    "eval": scoring.Evaluate,
    "play": scoring.Play,
    "compare": comparing.Compare,
    "check-robot": robots.CheckRobot,
    "record": recording.Record,
    "export": deploying.Export,
    "train-estimator": deploying.TrainEstimator,
    "calibrate": deploying.Calibrate,
    "ros-policy": deploying.RosPolicy,
    "ros-simulator": deploying.RosSimulator,
    "ros-estimator": deploying.RosEstimator,
}
HELP = """usage: maniploco COMMAND [OPTIONS]

Train, score and watch mobile manipulators.

  maniploco play wholebody                     watch a shipped policy
  maniploco train wholebody --engine mujoco    train your own, into runs/
  maniploco eval runs/wholebody-unified-ppo-0  score it in PyBullet

commands (`maniploco COMMAND --help` lists the options):"""


def _print_help() -> None:
    print(HELP)
    for name, command in COMMANDS.items():
        summary = str(command.__doc__).splitlines()[0]
        print(textwrap.fill(summary, 100, initial_indent=f"  {name:17}", subsequent_indent=" " * 19))


def parse_command(argv: Sequence[str]) -> Command:
    """Return the command that `argv` describes. Help and invalid syntax raise SystemExit."""
    if not argv:
        exit_with_syntax_error(PROGRAM, f"name a command: {', '.join(COMMANDS)}")
    name, *options = argv
    if name in ("-h", "--help"):
        _print_help()
        raise SystemExit(0)
    try:
        command_class = COMMANDS[check_choice("command", name, COMMANDS)]
    except UsageError as error:
        exit_with_syntax_error(PROGRAM, error)
    # Everything after --ros-args belongs to ROS, and tyro would read its flags.
    has_ros_args = issubclass(command_class, deploying.RosCommand) and "--ros-args" in options
    end = options.index("--ros-args") if has_ros_args else len(options)
    command = parse_arguments(command_class, options[:end], f"{PROGRAM} {name}")
    if isinstance(command, deploying.RosCommand):
        command.ros_args += tuple(options[end + 1 :])
    return command


def main(argv: Sequence[str] | None = None) -> int:
    # By default, PyTorch's idle threads busy-wait for so long that two runs on one machine lose most of their speed.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    command = parse_command(sys.argv[1:] if argv is None else argv)

    def run_command() -> int | None:
        # A stored policy decides its id's version, so Gymnasium's advice to upgrade does not apply.
        warnings.filterwarnings("ignore", ".*The environment maniploco/.* is out of date")
        if command.names_user_code:
            import_user_modules(command.imports)
        return command.run()

    return run_with_error_reporting(PROGRAM, run_command)
