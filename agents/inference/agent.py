"""A trained policy with the Dict environment's spaces, whichever algorithm trained it."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from maniploco_envs.core.spaces import ActionPacking, flatten
from maniploco_envs.registry import find_task_name, get_default_keywords
from maniploco_envs.validation import merge_tables

from ..algorithms.environment import PLAIN, as_dict, get_shapes
from ..algorithms.model_state import KNOWN_PACKAGES, check_finite_weights
from ..algorithms.normalizer import NormalizedFeatures
from ..algorithms.threads import use_one_thread
from ..algorithms.unified.algorithm import UnifiedPPO
from ..algorithms.unified.policy import select_batches
from ..runs.checkpoint import Checkpoint
from ..runs.config import Config
from ..training import sb3
from ..training.external import SB3StyleAdapter
from ..vec_env import PlaceholderVectorEnv
from .actor import DeployedPolicy
from .runtime import ActorRuntime


class Policy(Protocol):
    """What `load` returns, and what `evaluate` and `play` run."""

    config: Config
    env_kwargs: dict[str, Any]
    """The keywords of the environment that it is scored in."""
    shapes: dict[str, Any]
    """The shapes of the observation keys that `predict` reads."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the action for one observation or for a batch, and a recurrent policy's next `state`."""


def bind_policy(policy: Any, env: Any) -> Any:
    """Return `policy` for `env`. A script needs the environment's robot; a network does not change."""
    return policy.bind(env) if hasattr(policy, "bind") else policy


def select_finite_arrays(observation: Any, shapes: Mapping[str, tuple[int, ...]]) -> tuple[dict[str, np.ndarray], bool]:
    """Return the keys in `shapes` as float32 batches, and whether `observation` was a batch."""
    arrays, is_batch = select_batches(as_dict(observation), shapes)
    for key, array in arrays.items():
        # The dot product is the faster test, but it also overflows for large finite values.
        if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            raise ValueError(f"the observation {key!r} is not finite")
    return arrays, is_batch


class Agent:
    """The Policy of a Stable-Baselines3 model.

    Attributes:
        model: The model.
        module: The model's policy, or for a hierarchy the module that joins its levels, which is deterministic.
        has_own_predict: Whether the model overrides `predict`, so that `model.policy` alone does not give its action.
    """

    def __init__(
        self, config: Config, model: Any, observation_space: gym.Space, action_space: gym.Space, is_frozen: bool = False
    ) -> None:
        check_finite_weights(model)
        self.config = config
        self.model = model
        self.observation_space: Any = observation_space
        self.action_space: Any = action_space
        self.packing = ActionPacking(action_space) if isinstance(action_space, spaces.Dict) else None
        shapes = get_shapes(observation_space)
        is_unified = isinstance(model, UnifiedPPO)
        self.module = module = sb3.get_deployed_module(model)
        self.shapes = {key: shapes[key] for key in getattr(module, "deployed_keys", sorted(shapes))}
        self.env_kwargs = get_task_keywords(config, self.shapes)

        self.has_own_predict = "predict" in vars(model) or type(model).predict not in (
            BaseAlgorithm.predict,
            UnifiedPPO.predict,
        )
        self._skips_normalization = is_unified and not self.has_own_predict
        # SB3's `predict` spends longer on checks and conversions than on the network, so known policies bypass it.
        is_known = all(type(each).__module__.partition(".")[0] in KNOWN_PACKAGES for each in (model, model.policy))
        is_direct = is_known and model.device.type == "cpu" and not (self.has_own_predict or self.get_normalization())
        has_vectors = is_unified or isinstance(getattr(model.policy, "features_extractor", None), NormalizedFeatures)
        self._runtime = None
        if (is_direct and has_vectors) or module is not model.policy:
            self._runtime = ActorRuntime(DeployedPolicy(module, self.shapes, None, None), is_frozen)

    @classmethod
    def from_checkpoint(cls, config: Config, checkpoint: Checkpoint, algorithm: Any) -> "Agent":
        observation_space = checkpoint.notes.get("observation_space", checkpoint.observation_space)
        action_space = checkpoint.notes.get("action_space", checkpoint.action_space)
        envs = PlaceholderVectorEnv(observation_space, action_space, config.num_envs)
        with torch.random.fork_rng(devices=[]):  # with no seed, this leaves the caller's generators unchanged
            model = sb3.build_model(algorithm, config, envs, checkpoint, None, "cpu")
        return cls(config, model, observation_space, action_space, is_frozen=True)

    def get_normalization(self) -> VecNormalize | None:
        """Return the wrapper that must normalize the model's inputs. UnifiedPPO's policy takes them unnormalized."""
        return None if self._skips_normalization else self.model.get_vec_normalize_env()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the action for one observation or for a batch, and a recurrent policy's next `state`."""
        arrays, is_batch = select_finite_arrays(observation, self.shapes)
        if self._runtime is not None and (deterministic or self.module is not self.model.policy):
            action = self._runtime.compute_action(arrays)
        else:
            with use_one_thread():
                action, state = self._call_model(arrays, state, episode_start, deterministic)
        action = action if is_batch else action[0]
        return self.packing.unpack(action) if self.packing else action, state

    def _call_model(
        self, arrays: dict[str, np.ndarray], state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[np.ndarray, Any]:
        model, batch_shape = self.model, (len(next(iter(arrays.values()))),)
        inputs: Any = arrays
        if PLAIN in arrays:
            inputs = arrays[PLAIN]
        elif not isinstance(model.observation_space, spaces.Dict):
            inputs = flatten(arrays, batch_shape)
        if self._skips_normalization:
            return model.policy.predict(inputs, state, episode_start, deterministic)
        if normalization := self.get_normalization():
            inputs = normalization.normalize_obs(inputs)
        recurrent = {} if state is None else {"state": state, "episode_start": episode_start}
        action, state = model.predict(inputs, **recurrent, deterministic=deterministic)
        return self.packing.pack(action, batch_shape) if self.packing and isinstance(action, Mapping) else action, state


class ExternalAgent:
    """The Policy of an agent that saves itself. `directory` holds the files of its `save`."""

    def __init__(self, config: Config, checkpoint: Checkpoint, model: Any, directory: Path) -> None:
        self.directory = directory
        self.config = config
        self.model = model
        self.observation_space = checkpoint.observation_space
        self.action_space = checkpoint.action_space
        self.shapes = get_shapes(self.observation_space)
        self.env_kwargs = get_task_keywords(config, self.shapes)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        arrays, is_batch = select_finite_arrays(observation, self.shapes)
        inputs = arrays if isinstance(observation, Mapping) else arrays[PLAIN]
        if isinstance(self.model, SB3StyleAdapter):
            action, state = self.model.predict_with_state(inputs, state, episode_start)
        else:
            action = self.model.predict(inputs)
        if is_batch:
            return action, state
        return {key: values[0] for key, values in action.items()} if isinstance(action, Mapping) else action[0], state


def get_task_keywords(config: Config, observation_keys: Collection[str]) -> dict[str, Any]:
    """Return the keywords of the environment that scores an agent which reads `observation_keys`."""
    task_keywords = merge_tables(get_default_keywords(config.env_id), config.env)
    task_keywords.pop("curriculum", None)  # scores are always on the stated terrain
    for name in {
        "height_scan",
        "history",
        "images",
        "image_width",
        "observation_terms",
    } & config.train_env.keys():  # they shape the observation
        task_keywords.setdefault(name, config.train_env[name])
    if "privileged" in observation_keys and find_task_name(config.env_id):
        task_keywords["privileged"] = True
    return task_keywords
