"""What every algorithm trains through: the budget, the metered environments and the logs."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from gymnasium.vector import VectorEnv, VectorWrapper
from torch import Tensor

from ..episodes import EpisodeCounter, get_outcome
from ..runs.checkpoint import PENDING_ROW_NOTE
from ..runs.config import Config
from ..vec_env import derive_seed, merge_final_columns, stagger_episodes
from .device_meter import DeviceMeter
from .metrics import MetricsLogger

CURRICULUM_LEVELS = "curriculum_levels"


class BudgetExhausted(BaseException):
    """Raised through the algorithm's code by a step beyond the budget. Like an interrupt, it must not be caught."""


class Trainer(Protocol):
    """Adapts one kind of algorithm to a run."""

    def initialize_from(self, source: Any) -> None:
        """Start from the weights of `source`, a loaded policy of the same algorithm."""

    def learn(self) -> None:
        """Train until BudgetExhausted is raised, or until the algorithm returns."""

    def save(self) -> None:
        """Write the run's checkpoint."""

    def has_learned(self) -> bool:
        """Return whether the policy has been updated at least once."""


class TrainingContext:
    """The `lesson` of docs/agents.md. It counts steps against the budget, and logs them.

    Attributes:
        config: The run's config.
        steps: The environment steps so far, including those before a resume.
        envs: The environments, in SameStep mode. Their steps are counted, and their first reset is seeded.
    """

    def __init__(self, config: Config, envs: VectorEnv, logger: MetricsLogger, steps: int) -> None:
        self.config = config
        self.steps = steps
        self.logger = logger
        self.envs = MeteredVectorEnv(envs, self, derive_seed(config.seed, steps))
        self.stop_request = threading.Event()
        self.on_step: Callable[[], None] = lambda: None
        """Called between steps, while budget remains."""
        self.evaluate_if_due: Callable[[], None] = lambda: None

    @property
    def progress(self) -> float:
        """The spent fraction of the budget, for schedules."""
        return self.config.get_budget_fraction(self.steps, self.logger.seconds)

    def get_checkpoint_notes(self) -> dict[str, Any]:
        """Return the state of the run that is not the algorithm's."""
        levels = getattr(self.envs.unwrapped, "get_curriculum_levels", lambda: None)()
        notes = {"seconds": self.logger.seconds, PENDING_ROW_NOTE: self.logger.build_pending_row(self.steps)}
        return notes | ({} if levels is None else {CURRICULUM_LEVELS: levels.tolist()})

    def restore_curriculum(self, notes: Mapping[str, Any]) -> None:
        if CURRICULUM_LEVELS in notes:
            self.envs.unwrapped.set_curriculum_levels(notes[CURRICULUM_LEVELS])  # type: ignore[attr-defined]

    def count(self, steps: int, returns: Iterable[float] = ()) -> None:
        """For an agent with environments of its own: add new `steps`, and the `returns` of episodes that ended."""
        self.steps += steps
        for episode_return in returns:
            self.logger.add("episode/return", float(episode_return))
        self.check_budget()

    def run_periodic_tasks(self, save: Callable[[], None]) -> None:
        """Evaluate, save and log, each if it is due. A trainer calls this where its state can be saved."""
        self.evaluate_if_due()
        self.logger.flush_if_due(self.steps, save)

    def check_budget(self) -> None:
        if self.progress == 1 or self.stop_request.is_set():
            raise BudgetExhausted
        self.on_step()


class MeteredVectorEnv(VectorWrapper):
    """Refuses a step beyond the budget, whatever the algorithm's own loop does."""

    accepts_tensors = True

    def __init__(self, env: VectorEnv, context: TrainingContext, seed: int) -> None:
        super().__init__(env)
        self._context = context
        self._seed: int | None = seed
        self._episodes = EpisodeCounter(env.num_envs)
        self._device_meter: DeviceMeter | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=self._seed, options=options)  # not the agent's seed, which evaluation might share
        if self._seed is not None:
            stagger_episodes(self.env, self._seed)
        self._seed = None
        self._episodes.reset()
        self._device_meter = None
        return result

    def step(self, actions: Any) -> Any:
        self._context.check_budget()
        _, reward, terminated, truncated, info = result = self.env.step(actions)
        self._context.steps += self.num_envs
        if isinstance(reward, Tensor):
            self._device_meter = self._device_meter or DeviceMeter(self._context.logger, reward)
            self._device_meter.add_step(reward, terminated, info)
            return result
        dones, logger = terminated | truncated, self._context.logger
        returns, lengths = self._episodes.add_step(reward, dones)
        logger.add_step(columns := merge_final_columns(info, dones))
        if len(returns):
            outcome, outcomes = get_outcome(columns, terminated)
            for name, values in {"return": returns, "length": lengths, outcome: outcomes[dones]}.items():
                logger.add(f"episode/{name}", values.sum(), len(values))
        return result
