"""Finds the columns of a flat observation that the setting `ignored_inputs` names."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from maniploco_envs.core.fields import Field, label_columns, label_observation, select_columns
from maniploco_envs.deployment.metadata import build_task
from maniploco_envs.registry import find_task_name

from ..algorithms.environment import get_shapes
from ..runs.checkpoint import Checkpoint
from ..runs.config import Config


def get_ignored_columns(config: Config, observation_space: Any, checkpoint: Checkpoint | None) -> list[int]:
    """Return the columns that a run's policy must not read. A stored policy keeps those that it was trained with."""
    names = config.settings.get("ignored_inputs")
    if not names:
        return []
    if checkpoint is None:
        return find_named_columns(config, observation_space, names)
    if "ignored_columns" in checkpoint.notes:
        return checkpoint.notes["ignored_columns"]
    # Format 1 counted the fields from `state` on backward from the observation's end.
    groups = _get_groups(config)
    labels = [each for key in sorted(groups) if key >= "state" for each in label_columns(groups[key])]
    return [column - len(labels) for column in select_columns(labels, names)]


def find_named_columns(config: Config, observation_space: spaces.Dict, names: str | Sequence[str]) -> list[int]:
    """Return the columns of fields such as "tilt", or of values such as "tilt[0]", with their copies in `history`."""
    labels = label_observation(get_shapes(observation_space), _get_groups(config))
    return select_columns([each for key in sorted(labels) for each in labels[key]], names)


def _get_groups(config: Config) -> Mapping[str, Sequence[Field]]:
    if (name := find_task_name(config.env_id)) is None:
        raise ValueError(f"ignored_inputs names observation fields, and {config.env_id} declares none")
    return build_task(name, config.env).groups  # its widths depend on the robot
