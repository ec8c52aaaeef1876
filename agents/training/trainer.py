"""Trains a run in its directory, from the start or from its checkpoint."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from stable_baselines3.common.callbacks import BaseCallback

from maniploco_envs.physics.engines import count_usable_cores
from maniploco_envs.validation import UsageError, get_cpu_engine

from ..algorithms.environment import as_dict
from ..inference.loading import load_trained
from ..interrupts import defer_interrupts
from ..runs.checkpoint import Checkpoint, get_budget_spent
from ..runs.config import Config
from ..runs.directory import Run
from .context import BudgetExhausted, Trainer, TrainingContext
from .environments import EnvFactory, get_env_keywords, make_local_envs
from .external import ExternalTrainer, import_algorithm
from .log_writers import check_wandb_installed, get_resumed_rows, restore_logs
from .metrics import MetricsLogger
from .periodic_evaluation import PeriodicEvaluator
from .sb3 import SB3Trainer, is_sb3

RESUME_KEYS = ("steps", "minutes", "eval_every")
"""A resumed run may change these."""


class TrainingResult(NamedTuple):
    run: Run
    steps: int
    """In all, including those before a resume."""
    was_complete: bool
    """Whether the budget had been spent before this call."""


def check_same_config(run: Run, config: Config, ignored_keys: tuple[str, ...] = ()) -> None:
    stored = dataclasses.asdict(run.read_config())
    if get_cpu_engine(config.engine) == get_cpu_engine(stored["engine"]):  # a GPU's run can continue on a CPU
        stored["engine"] = config.engine
    for key, value in dataclasses.asdict(config).items():
        if key not in ignored_keys and value != stored[key]:
            raise ValueError(f"cannot resume {run.path} with {key} = {value!r}: it was started with {stored[key]!r}")


def train(
    config: Config,
    directory: Path,
    *,
    resume: bool = False,
    force: bool = False,
    device: str | None = None,
    trusted_algo: str | None = None,
    make_envs: EnvFactory = make_local_envs,
    callbacks: Sequence[BaseCallback] = (),
    wandb_project: str | None = None,
) -> TrainingResult:
    """Train until the budget is spent. On Ctrl-C, save and then raise KeyboardInterrupt.

    Args:
        config: What to train.
        directory: The run's directory.
        resume: Continue the run in `directory`, if there is one.
        force: With `resume`, restart a run whose checkpoint is missing, and replace its logs.
        device: The device of the learner, and of the engine "warp", with which the default is "cuda".
        trusted_algo: The external algorithm's "package:Class", as the user gave it.
        make_envs: Creates the environments from the id, their number and their keywords.
        callbacks: For a Stable-Baselines3 algorithm. One that returns False ends the run, which is then saved.
        wandb_project: Also log to this Weights & Biases project.
    """
    run, algorithm = Run(directory), import_algorithm(config, trusted_algo)
    device = device or ("cuda" if config.engine == "warp" else "cpu")
    _check_device(device, config.engine)
    if callbacks and not is_sb3(algorithm):
        raise UsageError(f"callbacks need a subclass of a Stable-Baselines3 algorithm, and {config.algo} saves itself")
    if wandb_project:
        check_wandb_installed()
    torch.set_num_threads(count_usable_cores())
    _check_directory(run, config, resume, force)
    modification_time = _get_modification_time(run)
    checkpoint = Checkpoint.read(run.checkpoint) if resume and run.checkpoint.exists() else None
    steps, seconds = get_budget_spent(checkpoint)
    if config.get_budget_fraction(steps, seconds) == 1:
        _check_unchanged_budget(run, config, steps, seconds)
        if len(get_resumed_rows(run, checkpoint)) > len(run.read_progress()):  # killed before its last row
            with run.locked():
                for writer in restore_logs(run, checkpoint):
                    writer.close()
        return TrainingResult(run, steps, True)

    source = load_trained(config.init_from, trusted_algo) if config.init_from and not checkpoint else None
    env_keywords = get_env_keywords(config, algorithm) | ({"device": device} if config.engine == "warp" else {})
    with closing(make_envs(config.env_id, config.num_envs, env_keywords)) as envs:
        if checkpoint:
            run.check_layout(as_dict(envs.single_observation_space))
        context = TrainingContext(config, envs, MetricsLogger(run, config, checkpoint, wandb_project), steps)
        context.restore_curriculum(checkpoint.notes if checkpoint else {})
        if is_sb3(algorithm):
            trainer: Trainer = SB3Trainer(algorithm, context, run, checkpoint, device, callbacks)
        else:
            trainer = ExternalTrainer(algorithm, context, run, checkpoint)
        if source:
            trainer.initialize_from(source)
        # Nothing is written until every setting has been accepted.
        with run.locked(), defer_interrupts(context.stop_request):
            _check_directory(run, config, resume, force)
            if _get_modification_time(run) != modification_time:
                raise FileExistsError(f"another process has just trained in {run.path}; run this again")
            run.write_config(config)
            if not checkpoint:
                run.best_checkpoint.unlink(missing_ok=True)  # of the run that --force restarts
            _run_trainer(trainer, PeriodicEvaluator(trainer, context, run, trusted_algo), context, run)
    if context.stop_request.is_set():
        raise KeyboardInterrupt
    return TrainingResult(run, context.steps, False)


def _run_trainer(trainer: Trainer, evaluator: PeriodicEvaluator, context: TrainingContext, run: Run) -> None:
    context.evaluate_if_due = evaluator.evaluate_if_due
    with context.logger as logger:
        with suppress(BudgetExhausted):
            trainer.learn()
        if trainer.has_learned():
            trainer.save()
            if not context.stop_request.is_set():
                with suppress(BudgetExhausted):
                    evaluator.evaluate_last()
            logger.write_row(context.steps)
            return
    run.checkpoint.unlink(missing_ok=True)  # it holds the initial network, which must not pass for a trained one
    run.progress.unlink()
    run.progress_csv.unlink()
    if not context.stop_request.is_set():
        raise ValueError(
            f"{context.config.algo} made no update in {context.steps:,} steps and {logger.seconds:.1f} s, so nothing "
            "was saved; continue with --resume and a larger --steps or --minutes"
        )


def _get_modification_time(run: Run) -> int | None:
    return run.checkpoint.stat().st_mtime_ns if run.checkpoint.exists() else None


def _check_device(device: str, engine: str) -> None:
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        remedy = "; without an NVIDIA GPU, use --engine mujoco, or --device cpu" if engine == "warp" else ""
        raise ValueError(f"PyTorch cannot use the device {device!r}: {str(error).splitlines()[0]}{remedy}") from None


def _check_directory(run: Run, config: Config, resume: bool, force: bool) -> None:
    if resume and run.record.exists():
        check_same_config(run, config, RESUME_KEYS)
        if not (force or run.checkpoint.exists()) and (rows := run.read_progress()):
            raise FileNotFoundError(
                f"{run.path} has logs up to step {rows[-1]['step']:,}, and no {run.checkpoint.name}; "
                f"restore it, or pass --force to start again and replace the logs and any {run.best_checkpoint.name}"
            )
    elif run.record.exists():
        raise FileExistsError(f"{run.path} already holds a run; continue it with --resume, or choose another --out")
    elif run.path.exists() and run.has_files():
        raise FileExistsError(f"{run.path} is not empty and holds no run; choose another --out")


def _check_unchanged_budget(run: Run, config: Config, steps: int, seconds: float) -> None:
    """Repeating a finished run's command is harmless, but a new budget that is already spent is a mistake."""
    stored = run.read_config()
    if (config.steps, config.minutes) in ((stored.steps, stored.minutes), (steps, None), (stored.steps, None)):
        return
    option = f"--steps above {steps}" if steps >= config.steps else f"--minutes above {seconds / 60:.3g}"
    raise ValueError(f"{run.path} has already used this budget, which counts from the run's start; pass {option}")
