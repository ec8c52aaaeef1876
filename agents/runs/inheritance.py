"""What a fine-tuning run takes from the config of its source, which is given as a dict of Config's fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from maniploco_envs.registry import find_task_name, get_default_keywords, load_task_class
from maniploco_envs.validation import UsageError

ACTION_KEYWORDS = ("controller", "arm_action")
"""They define what an action means."""
ROBOT_KEYWORDS = (*ACTION_KEYWORDS, "robot", "gains")
NETWORK_SETTINGS = ("policy", "policy_kwargs", "adaptation", "ignored_inputs")
BATCH_SETTINGS = ("n_steps", "batch_size")
"""Presets choose them, with `num_envs`, for each engine."""


def is_same_task(env_id: str, other_id: str) -> bool:
    return (find_task_name(env_id) or env_id) == (find_task_name(other_id) or other_id)


def inherit_task_keywords(source: Mapping[str, Any], env_id: str) -> dict[str, Any]:
    """Return all the source's keywords for its own task, and for another task those that describe the robot."""
    keywords = get_default_keywords(source["env_id"]) | source["env"]
    if not is_same_task(source["env_id"], env_id):
        accepted = _get_option_defaults(env_id)
        keywords = {key: value for key, value in keywords.items() if key in ROBOT_KEYWORDS and key in accepted}
    defaults = get_default_keywords(env_id)
    return {key: value for key, value in keywords.items() if key not in defaults or defaults[key] != value}


def inherit_preset(preset: Mapping[str, Any], source: Mapping[str, Any], env_id: str, engine: str) -> dict[str, Any]:
    """Return `preset` with the source's values: its network for another task, and all but its budget for its own."""
    values, preset_settings = dict(preset, env=inherit_task_keywords(source, env_id)), preset.get("settings", {})
    if not is_same_task(source["env_id"], env_id):
        settings = _replace_keys(preset_settings, source["settings"], NETWORK_SETTINGS)
        if initial_std := preset_settings.get("policy_kwargs", {}).get("initial_std"):  # for added action groups
            settings["policy_kwargs"] = settings.get("policy_kwargs", {}) | {"initial_std": initial_std}
        return values | {"settings": settings}
    if engine == source["engine"]:
        return (
            values | {key: source[key] for key in ("num_envs", "settings")} | {"train_env": dict(source["train_env"])}
        )
    return values | {
        "settings": _replace_keys(source["settings"], preset_settings, BATCH_SETTINGS),
        "train_env": _replace_keys(source["train_env"], preset.get("train_env", {}), ("physics_rate", "num_workers")),
    }


def check_same_actions(source: Mapping[str, Any], env_id: str, env: Mapping[str, Any]) -> None:
    """Raise UsageError if the keywords `env` give the source's actions another meaning."""
    old, new = _get_action_keywords(source["env_id"], source["env"]), _get_action_keywords(env_id, env)
    for key in ACTION_KEYWORDS:
        if key in old.keys() & new.keys() and old[key] != new[key]:
            raise UsageError(
                f"--init-from cannot change {key} from {old[key]!r} to {new[key]!r}: "
                "the policy's actions would have another meaning"
            )


def _get_option_defaults(env_id: str) -> dict[str, Any]:
    name = find_task_name(env_id)
    return {field.name: field.default for field in dataclasses.fields(load_task_class(name).Options)} if name else {}


def _get_action_keywords(env_id: str, env: Mapping[str, Any]) -> dict[str, Any]:
    values = _get_option_defaults(env_id) | get_default_keywords(env_id) | dict(env)
    return {key: values[key] for key in ACTION_KEYWORDS if key in values}


def _replace_keys(table: Mapping[str, Any], replacements: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Return `table` with `keys` as they are in `replacements`, whether present or absent."""
    kept = {key: value for key, value in table.items() if key not in keys}
    return kept | {key: replacements[key] for key in keys if key in replacements}
