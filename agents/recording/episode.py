"""One recorded episode, and the interface of the dataset formats."""

from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass
class Episode:
    """`observations` starts with that of the reset, so it has one more entry than `actions` and `rewards`."""

    seed: int | None
    observations: list[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    is_terminated: bool = False
    """An episode that did not terminate was truncated."""
    is_success: bool = False
    """On a task without a success criterion, whether the robot survived."""


class DatasetWriter(Protocol):
    def write_episode(self, episode: Episode) -> None: ...

    def close(self) -> None: ...
