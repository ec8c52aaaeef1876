"""The structure of a task's spaces that an algorithm can exploit. Environments publish it in `metadata`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gymnasium import spaces

from ..robots.symmetry import Mirror
from .fields import HISTORY, ActionGroup, Field, RateAction
from .task import Task

METADATA_KEY = "task_structure"


class Symmetry(NamedTuple):
    """The dynamics and the reward do not change when observations and actions are mirrored together."""

    observation: Mapping[str, Mirror]
    """The mirror of each observation key. That of `history` applies to each time step."""
    action: Mirror
    """The mirror of the packed action."""


class TaskStructure(NamedTuple):
    observation_space: spaces.Dict
    """The space that the other fields describe. They do not hold under a wrapper that changes the observation."""
    symmetry: Symmetry | None
    rate_actions: Mapping[str, RateAction]
    groups: Mapping[str, Sequence[Field]]
    """The fields of each key that the task declares. `history` repeats the first columns of the first key."""


def build_symmetry(task: Task) -> Symmetry | None:
    """Derive the symmetry from the fields and action groups. Return None if the robot or any of them has no mirror."""

    def resolve(declaration: str | tuple[int, ...] | None) -> Mirror | None:
        return Mirror.from_signs(declaration) if isinstance(declaration, tuple) else task.mirrors.get(declaration or "")

    if task.images:
        return None
    declarations: dict[str, Sequence[Field | ActionGroup]] = {**task.observation_groups, "": task.action_groups}
    mirrors = {}
    for key, items in declarations.items():
        resolved = [mirror for item in items if (mirror := resolve(item.mirror))]
        if len(resolved) < len(items):
            return None
        mirrors[key] = Mirror.concatenate(resolved)
    action = mirrors.pop("")
    first_group = next(iter(mirrors.values()))
    return Symmetry(mirrors | {HISTORY: first_group.select(0, task.history_width)}, action)
