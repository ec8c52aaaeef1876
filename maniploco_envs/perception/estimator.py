"""The pose estimator interface and its registry."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from .. import validation
from ..math import geometry as g

SHIPPED = "belief-maps"


class Detection(NamedTuple):
    """An object's centre and orientation, in the camera's frame."""

    pos: g.Vec
    quat: g.Quat = g.IDENTITY
    uncertainty: float = 0.01
    """The standard deviation of its distance, as a fraction of that distance."""


class Estimator(Protocol):
    def estimate(self, image: np.ndarray, intrinsics: np.ndarray, name: str) -> Detection | None:
        """Find the named object in an RGB image of any size, or return None. It may be a crop of a larger one."""


ESTIMATORS: dict[str, Callable[[], Estimator]] = {}


def register_estimator(name: str, factory: Callable[[], Estimator]) -> None:
    """Make `estimator=name` valid."""
    if name == SHIPPED:
        raise ValueError(f"{name!r} is the built-in estimator; choose another name")
    ESTIMATORS[name] = factory


def load_estimator(name: str | Path = SHIPPED) -> Estimator:
    """Return the shipped estimator, a registered one, or one in a directory from `maniploco train-estimator`."""
    if isinstance(name, str | Path) and name in ESTIMATORS:
        return ESTIMATORS[str(name)]()
    if name != SHIPPED and not (isinstance(name, str | Path) and Path(name).is_dir()):
        validation.check_choice("estimator or directory", name, [SHIPPED, *ESTIMATORS])
    from .belief_maps import WEIGHTS_DIRECTORY, BeliefMapEstimator

    return BeliefMapEstimator(WEIGHTS_DIRECTORY if name == SHIPPED else Path(name))
