"""UnifiedPPO's interface as a Stable-Baselines3 algorithm: learn, predict, save and load."""

import dataclasses
import io
import os
from collections.abc import Mapping
from typing import Any, Self

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import get_system_info

from maniploco_envs import validation

from ...vec_env import BatchVecEnv, PlaceholderVectorEnv
from ..environment import PackedAction
from ..model_state import capture_state, restore_state
from ..schedules import tabulate_schedule
from . import storage
from .base import SB3_ATTRIBUTES, fix_given_learning_rate
from .device_collection import DeviceCollection
from .optimization import PolicyOptimization
from .settings import Settings

FINE_TUNING_RATE_FRACTION = 0.05  # a trained policy has little noise, so the usual first step would be a large one


class UnifiedPPO(DeviceCollection, PolicyOptimization):
    """PPO for a Dict of limbs, with advantage mixing and Regularized Online Adaptation.

    `env` is an id, or a Gymnasium environment or vector environment with Dict actions, or a VecEnv from
    `make_vec_env` or of `FlatAction` environments. Other keywords are the fields of `Settings`.
    """

    def _setup_learn(
        self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, *args: Any, **kwargs: Any
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps:
            self._previous_timesteps += self.num_timesteps
        if self._staggers_first_reset and isinstance(self.env, BatchVecEnv):
            self.env.staggers_next_reset, self._staggers_first_reset = True, False
        total_timesteps, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, *args, **kwargs
        )
        self._update_current_progress_remaining(self.num_timesteps, max(total_timesteps, 1))
        return total_timesteps, callback

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: Any = 1,
        tb_log_name: str = "UnifiedPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        if self.env is None:
            raise ValueError("this model has no environment; pass env= to load()")
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """Return a Dict action, which SB3's tools can also use as the packed array, and `state`.

        As in SB3, a model that was trained under VecNormalize takes normalized observations.
        """
        return self.predict_unnormalized(self._denormalize(observation), state, episode_start, deterministic)

    def predict_unnormalized(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """As `predict`, for an observation in the environment's own units."""
        packed, state = self.policy.predict(observation, state, episode_start, deterministic)
        return PackedAction(self.packing, packed), state

    def get_checkpoint_notes(self) -> dict[str, Any]:
        """Return the state that is not in `get_parameters`."""
        settings = dataclasses.asdict(dataclasses.replace(self.settings, learning_rate=0.0, clip_range=0.0))
        settings |= {name: getattr(self, name) for name in SB3_ATTRIBUTES}
        settings["learning_rate"] = tabulate_schedule(self.learning_rate)
        settings["clip_range"] = tabulate_schedule(self.settings.clip_range)
        settings["desired_kl"] = self.settings.desired_kl if self._adapts_learning_rate else None
        return {
            "settings": settings | {"policy_kwargs": self.policy_kwargs, "seed": self.seed},
            "architecture": self.architecture,
            "env": self.env_description,
            "previous_timesteps": self._previous_timesteps,
            "observation_statistics": dict(self._get_observation_statistics()),
        }

    def set_checkpoint_notes(self, notes: Mapping[str, Any]) -> None:
        """Restore what `get_checkpoint_notes` returned. It rebuilds the network, so the weights must follow."""
        self.architecture = dict(notes.get("architecture", {}))
        self._previous_timesteps = notes.get("previous_timesteps", 0)
        self._setup_model()

    def prepare_fine_tuning(self, source: "UnifiedPPO") -> None:
        """Rebuild the network in the architecture of `source`, and continue its β and λ. The weights must follow."""
        for group, space in source.packing.space.items():
            if self.packing.space.spaces.get(group) != space:
                raise validation.UsageError(
                    f"the policy of --init-from has the action {group!r}: {space}, and this task does not"
                )
        notes = {"architecture": source.architecture or {}, "previous_timesteps": source.lifetime_timesteps}
        self.set_checkpoint_notes(notes)
        if self._adapts_learning_rate:
            self._set_learning_rate(FINE_TUNING_RATE_FRACTION * self.lr_schedule(1))

    def save(self, path: str | os.PathLike | io.BufferedIOBase, exclude: Any = None, include: Any = None) -> None:
        """Write one safetensors file, optimizer included. `.safetensors` is appended unless `path` ends in `.zip`."""
        storage.write_checkpoint(capture_state(self, {}), path)

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """Load the result of `get_parameters`, or the weights and the optimizer of anything that `load` takes."""
        if not isinstance(load_path_or_dict, dict):
            checkpoint = storage.read_checkpoint(load_path_or_dict)
            architecture = checkpoint.notes.get("architecture", {})
            if architecture != self.architecture:
                self.architecture = dict(architecture)
                self._setup_model()
            load_path_or_dict = self.get_parameters() | checkpoint.parameters  # a shipped policy has no optimizer
        super().set_parameters(load_path_or_dict, exact_match, device)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike | io.BufferedIOBase,
        env: Any = None,
        device: torch.device | str = "cpu",
        custom_objects: Mapping[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **settings: Any,
    ) -> Self:
        """Return the model of a file from `save`, of a run's checkpoint or directory, or of a shipped policy.

        Args:
            path: The file, the directory or the name.
            env: The environment to continue training in. Without it, the model can only predict.
            device: The PyTorch device.
            custom_objects: As in SB3, values that replace the stored ones. Keys that are no setting are ignored.
            print_system_info: Print the versions of the libraries.
            force_reset: Ignored. A checkpoint holds no episode, so training always starts with a reset.
            **settings: Values that replace the stored ones.
        """
        if print_system_info:
            get_system_info()
        checkpoint, setting_names = storage.read_checkpoint(path), validation.get_field_names(Settings)
        replaced = {
            ("learning_rate" if key == "lr_schedule" else key): each for key, each in (custom_objects or {}).items()
        }
        overrides = fix_given_learning_rate({key: replaced[key] for key in setting_names if key in replaced} | settings)
        arguments = checkpoint.notes["settings"] | overrides | {"device": device}
        policy = arguments.pop("policy", "MlpPolicy")
        if env is None:
            placeholder = PlaceholderVectorEnv(checkpoint.observation_space, checkpoint.action_space, 1)
            with torch.random.fork_rng(devices=[]):  # loading a policy must not change the caller's generators
                model = cls(policy, placeholder, **arguments | {"seed": None})
                restore_state(model, checkpoint)
            model.env, model.env_description = None, checkpoint.notes.get("env")
            model._stored_statistics = checkpoint.notes.get("observation_statistics", {})
        else:
            model = cls(policy, env, **arguments)
            restore_state(model, checkpoint)
        if "learning_rate" in overrides:
            model._set_learning_rate(model.lr_schedule(1))
        return model
