"""Scores a run's checkpoint during training, and keeps the best one."""

import random
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from maniploco_envs.registry import find_task_name
from maniploco_envs.validation import get_cpu_engine

from ..inference.evaluation import evaluate
from ..inference.loading import load_trained
from ..runs.checkpoint import Checkpoint
from ..runs.directory import Run
from .context import BudgetExhausted, Trainer, TrainingContext

EVALUATION_SEED = 2_000_000_000  # far from the seeds of `eval` and `compare`, so that their scores are not selected for
DEFAULT_TIME_LIMIT = 1000  # steps, for an environment that has none
TRAINING_STEPS_PER_EVALUATION_STEP = 50
MAX_TIME_FRACTION = 0.03


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and PyTorch, from which the learner draws."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def rank_scores(scores: Mapping[str, float]) -> tuple[float, float]:
    """Return a key that is larger for better scores. Survival is left out, because standing still has the highest."""
    return scores.get("success", 0.0), scores["return"]


class PeriodicEvaluator:
    """Scores a copy that it loads from the saved checkpoint, so that the learner's state is never touched."""

    def __init__(self, trainer: Trainer, context: TrainingContext, run: Run, trusted_algo: str | None) -> None:
        config = context.config
        self._trainer = trainer
        self._context = context
        self._run = run
        self._trusted_algo = trusted_algo
        time_limit = config.env.get("max_episode_steps") or gym.spec(config.env_id).max_episode_steps or -1
        time_limit = time_limit if time_limit > 0 else DEFAULT_TIME_LIMIT
        self._env_keywords: dict[str, Any] = {"max_episode_steps": time_limit}
        if find_task_name(config.env_id):
            self._env_keywords |= {"engine": get_cpu_engine(config.engine), "num_workers": 1}
        default_period = TRAINING_STEPS_PER_EVALUATION_STEP * config.eval_episodes * time_limit
        self._period = default_period if config.eval_every is None else config.eval_every
        self._last_step = context.steps
        self._earliest_seconds = 0.0
        has_best = run.best_checkpoint.exists()
        self._best_scores = Checkpoint.read(run.best_checkpoint).notes["scores"] if has_best else None

    def evaluate_if_due(self) -> None:
        context = self._context
        is_new_period = self._period and context.steps // self._period > self._last_step // self._period
        if context.progress == 1:
            self.evaluate_last()
        elif is_new_period and context.logger.seconds >= self._earliest_seconds and self._trainer.has_learned():
            self._evaluate()

    def evaluate_last(self) -> None:
        """Let the last checkpoint compete. A run that ends before its first automatic evaluation has no rival."""
        is_requested = self._context.config.eval_every or self._best_scores
        if self._period and is_requested and self._context.steps > self._last_step and self._trainer.has_learned():
            self._evaluate()

    def _evaluate(self) -> None:
        context, logger, start_time = self._context, self._context.logger, time.monotonic()
        with logger.paused(), preserve_random_state():
            self._trainer.save()
            if (scores := self._score_checkpoint()) is None:
                return
            if self._best_scores is None or rank_scores(scores) > rank_scores(self._best_scores):
                checkpoint = Checkpoint.read(self._run.checkpoint)
                checkpoint.notes["scores"] = self._best_scores = scores
                checkpoint.write(self._run.best_checkpoint)
        self._last_step, seconds = context.steps, time.monotonic() - start_time
        if context.config.eval_every is None:
            self._earliest_seconds = logger.seconds + seconds / MAX_TIME_FRACTION
        for name, value in (scores | {"seconds": seconds}).items():
            logger.add(f"eval/{name}", value)
        logger.write_row(context.steps)

    def _score_checkpoint(self) -> dict[str, float] | None:
        """Return None if an automatic evaluation fails. That ends the evaluations, and training continues."""
        config = self._context.config
        try:
            agent = load_trained(self._run.path.absolute(), self._trusted_algo)
            return evaluate(agent, config.eval_episodes, EVALUATION_SEED, self._raise_if_stopping, **self._env_keywords)
        except Exception as error:  # an external agent may raise anything
            if config.eval_every is not None:
                raise
            print(f"Training continues without evaluations, because one failed: {error!r}", file=sys.stderr)
            self._period = 0
            return None

    def _raise_if_stopping(self, *_: Any) -> None:
        if self._context.stop_request.is_set():
            raise BudgetExhausted
