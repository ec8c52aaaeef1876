"""The `list` and `train` commands."""

import dataclasses
import shlex
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional

from maniploco_envs.validation import Engine, UsageError

from .arguments import describe_value
from .command import Command, EnvCommand

if TYPE_CHECKING:
    from ..runs.config import Config

CONFIG_OPTIONS = ("algo", "engine", "steps", "minutes", "seed", "init_from", "eval_every", "eval_episodes")


@dataclass(kw_only=True)
class ListTasks(Command):
    """List the tasks, their algorithms and their shipped policies."""

    def run(self) -> None:
        from maniploco_envs import TASKS
        from maniploco_envs.commanding.scripts import SCRIPTS
        from maniploco_envs.registry import find_task_name

        from ..runs.config import read_presets
        from ..runs.directory import SHIPPED, Run, list_shipped_policies

        policy_tasks = {
            each: find_task_name(Run(SHIPPED / each).read_config().env_id) for each in list_shipped_policies()
        }
        for name, task in TASKS.items():
            default, _, algos = read_presets(task.id)
            print(f"{name}: {task.summary}\n  ids:     {task.id}, {task.flat_id}")
            print(f"  algos:   {', '.join([f'{default} (default)', *(algo for algo in algos if algo != default)])}")
            shipped = [f"{name} (a script)"] * (name in SCRIPTS)
            shipped += [policy for policy, task_name in policy_tasks.items() if task_name == name]
            print(f"  shipped: {', '.join(shipped) or 'none'}")


@dataclass(kw_only=True)
class Train(EnvCommand):
    """Train a policy; Ctrl-C saves it, and --resume continues."""

    task: Positional[str]
    """A task name from `maniploco list`, or any registered id."""
    algo: Annotated[str | None, describe_value("NAME")] = None
    """A name from `maniploco list`, or package:Class."""
    engine: Annotated[Engine | None, describe_value()] = None
    """The default is pybullet; mujoco trains several times faster, and warp uses a GPU."""
    steps: Annotated[int | None, describe_value()] = None
    """Environment steps in all (default: the preset's)."""
    minutes: Annotated[float | None, describe_value("M")] = None
    """Stop after this long, even with steps left."""
    seed: Annotated[int | None, describe_value()] = None
    """(default: 0)"""
    out: Annotated[Path | None, describe_value("DIR")] = None
    """The run's directory (default: runs/TASK-ALGO-SEED)."""
    resume: bool = False
    """Continue the run in the directory, if it holds one."""
    force: bool = False
    """With --resume, restart a run that has lost its checkpoint."""
    device: Annotated[str | None, describe_value("DEVICE")] = None
    """Where PyTorch learns and the engine warp runs: cpu or cuda (default: cpu, and cuda for warp)."""
    config: Annotated[str | None, describe_value("FILE")] = None
    """A TOML file merged into the preset, or a preset's name."""
    init_from: Annotated[str | None, describe_value("POLICY")] = None
    """Fine-tune this run, checkpoint file or shipped policy. Its config replaces the preset."""
    eval_every: Annotated[int | None, describe_value()] = None
    """Steps between evaluations, or 0 for none (default: so that they take a few percent of the time)."""
    eval_episodes: Annotated[int | None, describe_value()] = None
    """In each evaluation (default: 20)."""
    callbacks: Annotated[tuple[str, ...], describe_value("package:name [...]")] = ()
    """Stable-Baselines3 callbacks: instances, or classes or functions that take no arguments."""
    wandb: Annotated[str | None, describe_value("PROJECT")] = None
    """Also log to this Weights & Biases project."""
    ray_address: Annotated[str | None, describe_value("HOST:PORT")] = None
    """Step the environments on this Ray cluster's nodes."""

    def run(self) -> None:
        from maniploco_envs.registry import find_task_name

        from ..runs.config import resolve
        from ..runs.directory import Run

        options = {key: getattr(self, key) for key in CONFIG_OPTIONS}
        given = {key: value for key, value in options.items() if value is not None} | {"env": self.env_keywords}
        source = self._read_source_config()
        config = resolve(self.task, self.config, source, **given)
        name = f"{find_task_name(config.env_id) or config.env_id}-{config.algo}-{config.seed}"
        name += "-fine-tuned" if source else ""
        run = Run(self.out or Path("runs", name.replace("/", "-").replace(":", ".")))
        if self.resume and run.record.exists():
            config = self._resolve_resumed_config(run.read_config(), source, given)
        elif self.resume and not self.out:
            raise FileNotFoundError(f"there is no run to resume in {run.path}; name its directory with --out")

        from ..training import callbacks, curves, environments, trainer

        try:
            with ExitStack() as stack:
                make_envs: environments.EnvFactory = environments.make_local_envs
                if self.ray_address:
                    from ..cluster.connection import connected

                    stack.enter_context(connected(self.ray_address))
                    from ..cluster.vector_env import ClusterVectorEnv

                    make_envs = partial(ClusterVectorEnv, imports=self.imports)
                result = trainer.train(
                    config,
                    run.path,
                    resume=self.resume,
                    force=self.force,
                    device=self.device,
                    trusted_algo=self.algo,
                    make_envs=make_envs,
                    callbacks=[callbacks.import_callback(name) for name in self.callbacks],
                    wandb_project=self.wandb,
                )
        except KeyboardInterrupt:
            if run.record.exists():
                print(f"Stopped. Continue with: {self._format_resume_command(config, run.path)}", file=sys.stderr)
            raise
        plot = curves.plot_learning_curves(run)
        if result.was_complete:
            print(f"Nothing to train: {run.path} has used its budget, at {result.steps:,} steps", file=sys.stderr)
        else:
            print(
                f"Saved the policy of {result.steps:,} steps in {run.path}, and its curves in {plot}", file=sys.stderr
            )

    def _read_source_config(self) -> "Config | None":
        if self.init_from is None:
            return None
        from ..inference.loading import load_trained
        from ..runs.config import ALGORITHMS

        source = load_trained(self.init_from, self.algo).config
        if source.algorithm not in ALGORITHMS and ":" not in source.algorithm:
            raise UsageError(
                f"{self.init_from} records no settings, so it cannot be fine-tuned here; use its own `load`"
            )
        return source

    def _resolve_resumed_config(self, stored: "Config", source: "Config | None", given: dict[str, Any]) -> "Config":
        """Return the stored config with the options of this command, whatever the presets now say."""
        from maniploco_envs.registry import find_task_name
        from maniploco_envs.validation import merge_tables

        from ..runs.config import extract_machine_keywords, find_env, resolve

        task = (
            stored.env_id if self.task == find_task_name(stored.env_id) else self.task
        )  # a name keeps the run's version
        if self.config:
            return resolve(task, self.config, source, **{"engine": stored.engine, "seed": stored.seed} | given)
        values = merge_tables(dataclasses.asdict(stored), extract_machine_keywords(given) | {"env_id": find_env(task)})
        if "steps" in given:
            values["minutes"] = self.minutes  # a new budget replaces the stored one
        return dataclasses.replace(stored, **values)

    def _format_resume_command(self, config: "Config", directory: Path) -> str:
        path = f"./{directory}" if str(directory).startswith("-") else str(directory)
        command = ["maniploco", "train", self.task, "--out", path, "--resume"]
        if config.is_external:
            command += ["--algo", config.algo]
        if self.device:
            command += ["--device", self.device]
        if self.wandb:
            command += ["--wandb", self.wandb]
        if self.callbacks:
            command += ["--callbacks", *self.callbacks]
        if self.ray_address:
            command += ["--ray-address", self.ray_address]
        return shlex.join([*command, "--imports", *self.imports] if self.imports else command)
