"""Makes a Policy of a model that is not in a run: a live one, or a file from its `save`."""

import dataclasses
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from maniploco_envs.core.fields import HISTORY, PRIVILEGED
from maniploco_envs.core.spaces import flatten_space
from maniploco_envs.deployment.metadata import build_task
from maniploco_envs.registry import find_dict_id, find_task_name, get_default_keywords

from ..algorithms.environment import describe_env
from ..algorithms.unified import storage
from ..algorithms.unified.algorithm import UnifiedPPO
from ..runs.checkpoint import Checkpoint
from ..runs.config import Config, find_env
from ..training.external import import_algorithm
from .agent import Agent

TRAINING_KEYWORDS = ("privileged", "num_workers", "physics_rate")
"""These keywords do not define the task, so a saved model is not scored with them."""


def wrap_model(model: BaseAlgorithm, task: str | None = None) -> Agent:
    """Return the Agent of a live model. `task` is needed only if the model does not know its environment."""
    description = model.env_description if isinstance(model, UnifiedPPO) else describe_env(model.get_env())
    config = _build_config(description, task, model.observation_space, type(model).__name__)
    if isinstance(model, UnifiedPPO):
        return Agent(config, model, model.observation_space, model.packing.space)
    if not find_task_name(config.env_id):
        return Agent(config, model, model.observation_space, model.action_space)
    for extra_keywords in ({}, {"history": 0}):  # the default of a Dict id, and that of a flat id
        candidate = dataclasses.replace(config, env=extra_keywords | config.env)
        env_keywords: dict[str, Any] = candidate.training_keywords | {"engine": "mujoco"}
        with gym.make(config.env_id, **env_keywords) as env:
            dict_space: Any = env.observation_space
            if model.observation_space in (dict_space, flatten_space(dict_space)):
                return Agent(candidate, model, dict_space, env.action_space)
    raise ValueError(f"the model's observation space is not that of {config.env_id}: {model.observation_space}")


def load_model_file(path: Path, algo: str | None, task: str | None) -> Agent:
    """Return the Agent of a checkpoint outside its run, or of the archive that an SB3 algorithm's `save` writes."""
    if zipfile.is_zipfile(path):
        if ":" not in (algo or ""):
            raise ValueError(
                f"{path} is a Stable-Baselines3 archive, and loading it can run code; if you trust it, pass "
                "its class and its task, such as --algo stable_baselines3:PPO --task husky"
            )
        return wrap_model(import_algorithm(Config("", str(algo), str(algo)), algo).load(path, device="cpu"), task)
    checkpoint = Checkpoint.read(path)
    if "config" in checkpoint.notes:
        config = Config(**checkpoint.notes["config"])
    else:
        checkpoint = storage.read_checkpoint(path)
        config = _build_config(checkpoint.notes.get("env"), task, checkpoint.observation_space, "unified-ppo")
        settings = {key: value for key, value in checkpoint.notes["settings"].items() if key != "seed"}
        config = dataclasses.replace(
            config, algorithm=algo if algo and ":" in algo else "unified-ppo", settings=settings
        )
    return Agent.from_checkpoint(config, checkpoint, import_algorithm(config, algo))


def _build_config(description: Mapping[str, Any] | None, task: str | None, space: gym.Space, algo: str) -> Config:
    env_keywords = dict(description["keywords"]) if description else {}
    if description is None and isinstance(space, spaces.Dict):
        env_keywords["history"] = space[HISTORY].shape[0] if HISTORY in space.spaces else 0  # type: ignore[index]
    env_id = description["id"] if description and task is None else _find_matching_id(space, task)
    if not find_task_name(env_id):
        return Config(env_id, algo, algo, env=env_keywords if description else {})
    engine = env_keywords.pop("engine", Config.engine)
    train_env = {key: env_keywords.pop(key) for key in TRAINING_KEYWORDS if key in env_keywords}
    train_env.pop("num_workers", None)
    return Config(env_id, algo, algo, engine, env=env_keywords, train_env=train_env)


def _find_matching_id(space: gym.Space, task: str | None) -> str:
    """Return the id whose default observation is `space`. A task name leaves only the version to be found."""
    env_id = task and find_env(task)
    if env_id and task != find_task_name(env_id):
        return env_id
    dict_ids = [each for each in gym.registry if each == find_dict_id(each) and task in (None, find_task_name(each))]
    matches = [each for each in dict_ids if _has_observation(each, space)]
    if len(matches) == 1:
        return matches[0]
    if env_id:
        return env_id
    raise ValueError(
        "the model does not record its environment; name it with --task, or with task= in Python, such as "
        + " or ".join(map(shlex.quote, matches or ["wholebody"]))
    )


def _has_observation(env_id: str, space: gym.Space) -> bool:
    if not isinstance(space, spaces.Dict):
        return False
    groups = build_task(str(find_task_name(env_id)), get_default_keywords(env_id)).observation_groups
    expected = {key: (sum(field.width for field in fields),) for key, fields in groups.items() if key != PRIVILEGED}
    return expected == {key: each.shape for key, each in space.items() if key not in (HISTORY, PRIVILEGED)}
