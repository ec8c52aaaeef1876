"""Named reward terms. Each belongs to one reward stream."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from .. import validation
from ..math.compiled import Records, compiled
from ..math.launcher import Launcher
from .terms import Signals, TermFunction, check_term_shape

MANIPULATION = "manipulation"
LOCOMOTION = "locomotion"
STREAMS = (MANIPULATION, LOCOMOTION)
FLOOR = "floor"
TERM = np.dtype([("weight", "f8"), ("stream", "i8"), ("is_potential_based", "?"), ("is_floored", "?")], align=True)


class RewardTerm(NamedTuple):
    stream: str
    weight: float
    function: TermFunction
    is_potential_based: bool = False
    """The reward is the function's increase since the last step."""


class RewardFloor(NamedTuple):
    """Keeps the sum of `terms` positive in every step, so that ending an episode early never raises the return.

    A sum `r` below `threshold` becomes threshold² / (2·threshold - r). Unlike a clip, this keeps the order of poor
    steps, so an untrained policy still has a gradient. The difference is reported as the term `floor`.
    """

    terms: Collection[str]
    threshold: float


def compute_inverse_distance_reward(error: np.ndarray, width: float) -> np.ndarray:
    """Return 1 at no error, and 0.5 at `width`. It has a gradient at both large and small errors."""
    return width / (width + error)


class RewardManager:
    """Computes the weighted terms. Those of weight zero are skipped.

    Attributes:
        active_terms: The names of the terms that are computed.
        info_keys: The streams' sums, and then each active term.
        values: (active_terms, num_envs), before the weights.
        failure: The flat index in `values` of a reward that is not finite, or -1, in an array of one value.
        potentials: (active_terms, num_envs), the last value of each potential-based term.
    """

    def __init__(
        self, terms: Mapping[str, RewardTerm], floor: RewardFloor | None, weights: Mapping[str, float], num_envs: int
    ) -> None:
        terms = dict(terms) | ({FLOOR: RewardTerm(LOCOMOTION, 1.0, lambda _: 0.0)} if floor else {})
        for name, weight in validation.check_table("reward_weights", weights).items():
            validation.check_choice("reward term", name, terms)
            terms[name] = terms[name]._replace(weight=validation.check_number(f"the weight of {name}", weight))
        active = {name: term for name, term in terms.items() if term.weight}
        self.active_terms = list(active)
        self.info_keys = [*(f"reward_{stream}" for stream in STREAMS), *(f"reward/{name}" for name in active)]
        self._floor_threshold = float(floor.threshold) if floor and FLOOR in active else 0.0
        self.functions = {name: term.function for name, term in active.items()}
        self.values = np.zeros((len(active), num_envs))
        self.potentials = np.zeros_like(self.values)
        self.is_potential_based = np.array([term.is_potential_based for term in active.values()], dtype=bool)
        self.failure = np.full(1, -1)
        self._rows = list(zip(self.values, self.functions.values(), strict=True))
        weights_and_streams = [(term.weight, STREAMS.index(term.stream)) for term in active.values()]
        self._terms = np.zeros(len(active), TERM)
        self._terms[["weight", "stream"]] = weights_and_streams
        self._terms["is_potential_based"] = self.is_potential_based
        self._terms["is_floored"] = [floor is not None and name in floor.terms for name in active]
        self._are_shapes_checked = False

    def reset(self, signals: Signals, env_ids: np.ndarray) -> None:
        """Store the current potentials of `env_ids`."""
        for index in np.flatnonzero(self.is_potential_based).tolist():
            self._evaluate_checked(index, signals)
            self.potentials[index, env_ids] = self.values[index, env_ids]

    def evaluate(self, signals: Signals) -> None:
        """Fill `values`."""
        if self._are_shapes_checked:
            for row, function in self._rows:
                row[:] = function(signals)
        else:
            for index in range(len(self._rows)):
                self._evaluate_checked(index, signals)
            self._are_shapes_checked = True

    def combine(self, launcher: Launcher, metrics: np.ndarray, env_ids: np.ndarray) -> None:
        """Fill the last rows of `metrics`, one for each of `info_keys`, from `values`."""
        arrays = (self.values, self.potentials, self._terms, metrics, self.failure)
        launcher.launch(_combine_terms, *arrays, self._floor_threshold, env_ids)

    def raise_failure(self) -> None:
        if self.failure[0] >= 0:
            index, env_index = divmod(int(self.failure[0]), self.values.shape[1])
            self.failure[0] = -1
            raise ValueError(f"the reward term {self.active_terms[index]!r} is not finite in environment {env_index}")

    def _evaluate_checked(self, index: int, signals: Signals) -> None:
        row, function = self._rows[index]
        row[:] = check_term_shape("reward", self.active_terms[index], function(signals), [row.shape, ()])


@compiled
def _combine_terms(
    values: np.ndarray,
    potentials: np.ndarray,
    terms: Records,
    out: np.ndarray,
    failure: np.ndarray,
    floor_threshold: float,
    env_ids: np.ndarray,
) -> None:
    """With a `floor_threshold`, the last term is the floor."""
    first_row = len(out) - len(terms)
    for env_index in env_ids:
        first_sum = second_sum = floored_sum = 0.0
        for index in range(len(terms)):
            term, value = terms[index], values[index, env_index]
            if term.is_potential_based:
                value, potentials[index, env_index] = value - potentials[index, env_index], value
            if index == len(terms) - 1 and floor_threshold and floored_sum < floor_threshold:
                value = floor_threshold * floor_threshold / (2 * floor_threshold - floored_sum) - floored_sum
            out[first_row + index, env_index] = reward = term.weight * value
            if not math.isfinite(reward) and failure[0] < 0:
                failure[0] = index * values.shape[1] + env_index
            first_sum += 0.0 if term.stream else reward
            second_sum += reward if term.stream else 0.0
            floored_sum += reward if term.is_floored else 0.0
        out[first_row - 2, env_index], out[first_row - 1, env_index] = first_sum, second_sum
