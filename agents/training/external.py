"""Trains agents that save themselves. docs/agents.md describes the protocol that they implement."""

import inspect
import pkgutil
import shlex
import shutil
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.base_class import BaseAlgorithm

from maniploco_envs.core.spaces import ActionPacking, flatten
from maniploco_envs.validation import UsageError

from ..algorithms.environment import as_dict
from ..algorithms.model_state import check_finite_weights
from ..runs.checkpoint import Checkpoint
from ..runs.config import ALGORITHMS, Config
from ..runs.directory import Run
from . import sb3
from .context import TrainingContext

METHODS = ("learn", "predict", "save", "load")


def import_algorithm(config: Config, trusted_algo: str | None) -> Any:
    """Return the algorithm's class. An external one is imported only from `trusted_algo`, which the user named."""
    if not config.is_external:
        return pkgutil.resolve_name(ALGORITHMS[config.algorithm])
    if trusted_algo is None or ":" not in trusted_algo:
        raise ValueError(
            f"this run holds an external agent; pass --algo {shlex.quote(config.algorithm)} to allow its code to run"
        )
    try:
        algorithm = pkgutil.resolve_name(trusted_algo)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the agent {trusted_algo}: {error}") from None
    if missing := [name for name in METHODS if not callable(getattr(algorithm, name, None))]:
        raise ValueError(
            f"{trusted_algo} must be a class with the methods {', '.join(METHODS)}, and lacks {missing[0]}"
        )
    return algorithm


def build_agent(algorithm: Any, config: Config, observation_space: gym.Space, action_space: gym.Space) -> Any:
    if "policy" in inspect.signature(algorithm).parameters:
        return SB3StyleAdapter(algorithm, action_space, config)
    try:
        return algorithm(observation_space, action_space, seed=config.seed, **config.settings)
    except TypeError as error:
        raise ValueError(f"{algorithm.__name__} refused its arguments: {error}") from error


def restore_agent(algorithm: Any, config: Config, run: Run, checkpoint: Checkpoint) -> Any:
    agent = build_agent(algorithm, config, checkpoint.observation_space, checkpoint.action_space)
    agent.load(run.get_agent_directory(checkpoint.steps))
    return agent


class ExternalTrainer:
    """The Trainer for agents of the plain protocol.

    An agent may also have `prepare(lesson)`, which can refuse the run before anything is written, and `has_learned()`.
    """

    def __init__(self, algorithm: Any, context: TrainingContext, run: Run, checkpoint: Checkpoint | None) -> None:
        self._context = context
        self._run = run
        self._spaces = context.envs.single_observation_space, context.envs.single_action_space
        self._saved_steps = context.steps
        if checkpoint:
            self._agent = restore_agent(algorithm, context.config, run, checkpoint)
        else:
            self._agent = build_agent(algorithm, context.config, *self._spaces)
        self._prepare_agent()

    def initialize_from(self, source: Any) -> None:
        if (source.observation_space, source.action_space) != self._spaces:
            raise UsageError(f"{self._context.config.algo} saves itself, so --init-from cannot change its spaces")
        self._agent.load(source.directory)
        self._prepare_agent()

    def _prepare_agent(self) -> None:
        if hasattr(self._agent, "prepare"):
            self._agent.prepare(self._context)

    def learn(self) -> None:
        context = self._context
        context.on_step = lambda: context.run_periodic_tasks(self.save)
        self._agent.learn(context)
        if not context.steps:
            raise ValueError(f"{context.config.algorithm} returned from learn() without stepping lesson.envs")

    def save(self) -> None:
        """The checkpoint refers to the agent's directory only once that is complete."""
        if self._context.steps == self._saved_steps:
            return
        if self._context.progress == 1:
            self._check_finite_action()
        directory = self._run.get_agent_directory(steps := self._context.steps)
        directory.mkdir(exist_ok=True)
        self._agent.save(directory)
        notes = self._context.get_checkpoint_notes()
        Checkpoint(*self._spaces, {}, {"num_timesteps": steps}, notes).write(self._run.checkpoint)
        self._saved_steps = steps
        best_directory = self._run.get_agent_directory(Checkpoint.read(self._run.find_checkpoint("best")).steps)
        for older in set(self._run.path.glob("agent-*")) - {directory, best_directory}:
            shutil.rmtree(older)

    def has_learned(self) -> bool:
        return getattr(self._agent, "has_learned", lambda: True)()

    def _check_finite_action(self) -> None:
        """Check the agent's action for NaN and infinity, because its tensors are not accessible."""
        action = self._agent.predict(create_empty_array(self._spaces[0], 1))
        if not all(np.isfinite(np.asarray(values)).all() for values in as_dict(action).values()):
            raise ValueError(f"the action of {self._context.config.algorithm} is not finite: training diverged")


class SB3StyleAdapter:
    """Adapts a class with SB3's constructor and methods to the protocol. It gets flat spaces, as SB3's own do."""

    def __init__(self, algorithm: Any, action_space: gym.Space, config: Config) -> None:
        self._algorithm = algorithm
        self._settings = {"policy": sb3.get_default_policy(algorithm), "seed": config.seed} | config.settings
        self._packing = ActionPacking(action_space) if isinstance(action_space, spaces.Dict) else None
        self.model: Any = None

    def prepare(self, context: TrainingContext) -> None:
        env = sb3.wrap_for_sb3(context.envs, object)
        if self.model is None:
            self.model = self._algorithm(env=env, **self._settings)
        else:
            self.model = self._algorithm.load(self._path, env=env)
        sb3.check_budget(self.model, context.config)
        self._context = context

    def learn(self, context: TrainingContext) -> None:
        self.model.learn(context.config.steps - context.steps)

    def has_learned(self) -> bool:
        return self._context.steps >= sb3.get_minimum_steps(self.model)

    def predict(self, observation: Any) -> Any:
        return self.predict_with_state(observation, None, None)[0]

    def predict_with_state(self, observation: Any, state: Any, episode_start: Any) -> tuple[Any, Any]:
        if isinstance(observation, dict):
            observation = flatten(observation, (len(next(iter(observation.values()))),))
        recurrent = {} if state is None else {"state": state, "episode_start": episode_start}
        action, state = self.model.predict(observation, **recurrent, deterministic=True)
        return self._packing.unpack(np.asarray(action)) if self._packing else np.asarray(action), state

    def save(self, directory: Path) -> None:
        if isinstance(self.model, BaseAlgorithm):
            check_finite_weights(self.model)
        self.model.save(str(directory / "model"))

    def load(self, directory: Path) -> None:
        self._path = str(directory / "model")
        self.model = self._algorithm.load(self._path)
