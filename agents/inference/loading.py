"""Opens a shipped policy, a run, a checkpoint file or a live model as a Policy."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from maniploco_envs.commanding.scripts import SCRIPTS
from maniploco_envs.validation import UsageError

from ..algorithms.unified.storage import find_checkpoint, find_checkpoint_file
from ..runs.checkpoint import Checkpoint
from ..runs.config import CONTROLLER, Config, find_env
from ..runs.directory import SHIPPED, Run, check_unambiguous
from ..scripted import ScriptedAgent
from ..training import external, sb3
from .agent import Agent, ExternalAgent
from .baselines import ControllerAgent
from .saved_models import load_model_file, wrap_model


def load_trained(
    policy: str | Path, algo: str | None = None, task: str | None = None, checkpoint: str = "last"
) -> Agent | ExternalAgent:
    """As `load`, for a policy with weights."""
    if find_checkpoint_file(policy):
        _refuse_checkpoint_choice(policy, checkpoint)
        path = find_checkpoint(policy)
        run = Run(path.parent)
        if path not in (run.checkpoint, run.best_checkpoint) or not run.record.exists():
            return load_model_file(path, algo, task)
    else:
        run = Run.find(policy)
        path = run.find_checkpoint(checkpoint)
    if task is not None:
        raise ValueError(f"{run.path} is a run, which records its task; task is for a file from a model's save")
    config = run.read_config()
    saved, algorithm = Checkpoint.read(path), external.import_algorithm(config, algo)
    if sb3.is_sb3(algorithm):
        agent: Agent | ExternalAgent = Agent.from_checkpoint(config, saved, algorithm)
    else:
        model = external.restore_agent(algorithm, config, run, saved)
        agent = ExternalAgent(config, saved, model, run.get_agent_directory(saved.steps))
    run.check_layout(agent.shapes)
    return agent


def _refuse_checkpoint_choice(policy: Any, checkpoint: str) -> None:
    if checkpoint != "last":
        raise UsageError(f"checkpoint={checkpoint!r} selects a file of a run's directory, and {policy} is not one")


def load(
    policy: str | Path | BaseAlgorithm, algo: str | None = None, task: str | None = None, checkpoint: str = "last"
) -> Any:
    """Return an agent whose `predict` takes and returns the spaces of the Dict id.

    Args:
        policy: A task name for its shipped policy, a run's directory, a checkpoint file, or a live SB3 model.
            "controller" is the tracking task's model-based controller.
        algo: "package:Class" allows an external agent's code to run. With "controller", `policy` is a legged task's
            name or id, and the result is its model-based controller.
        task: The task name or the id of a model or a file that does not record its environment.
        checkpoint: For a run, "last", or "best" for the one with the highest score in the run's own evaluations.
    """
    if isinstance(policy, BaseAlgorithm) or CONTROLLER in (policy, algo) or policy in SCRIPTS:
        _refuse_checkpoint_choice(policy, checkpoint)
    if isinstance(policy, BaseAlgorithm):
        return wrap_model(policy, task)
    if policy == CONTROLLER or policy in SCRIPTS:
        check_unambiguous(policy)
    if CONTROLLER in (policy, algo):
        env_id = find_env("wholebody" if policy == CONTROLLER else str(policy))
        return ControllerAgent(Config(env_id, CONTROLLER, CONTROLLER))
    if policy not in SCRIPTS:
        return load_trained(policy, algo, task, checkpoint)
    load_fallback_policy = cache(partial(load_trained, SHIPPED / "wholebody-hints"))  # its hints adapt to any robot
    return ScriptedAgent(str(policy), SCRIPTS[str(policy)], load_trained(SHIPPED / "wholebody"), load_fallback_policy)


def as_policy(policy: Any) -> Any:
    """Return `policy` if it is an agent, and otherwise `load` it."""
    return load(policy) if isinstance(policy, str | os.PathLike | BaseAlgorithm) else policy  # type: ignore[arg-type]
