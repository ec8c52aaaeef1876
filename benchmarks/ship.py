"""Makes a finished run the shipped policy of its task: the same record, and the checkpoint without its optimiser."""

import shutil
import sys

from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.directory import SHIPPED, Run
from maniploco_envs.registry import find_task_name


def main(run: str, /, name: str | None = None, average_with: tuple[str, ...] = ()) -> None:
    """Copy the run into the package.

    Args:
        run: The run's directory.
        name: The shipped policy's name. The default is its task's.
        average_with: Earlier stages of the same training. The shipped weights are the mean over all the runs.
    """
    source = Run.find(run)
    target = Run(SHIPPED / str(name or find_task_name(source.read_config().env_id)))
    checkpoint = Checkpoint.read(source.checkpoint).drop_optimizers()
    weights = checkpoint.parameters["policy"]
    other_weights = [Checkpoint.read(Run.find(each).checkpoint).parameters["policy"] for each in average_with]
    for key, value in weights.items():
        if value.is_floating_point():
            weights[key] = sum((each[key] for each in other_weights), value) / (1 + len(other_weights))
    checkpoint.write(target.checkpoint)
    shutil.copyfile(source.record, target.record)


if __name__ == "__main__":
    sys.exit(run_script(main))
