"""Converts the plain values of a config file into the objects that SB3's own algorithms take."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from maniploco_envs import validation
from maniploco_envs.validation import Count, Fraction, NonNegative

from ..algorithms.muon import OPTIMIZERS, build_sb3_optimizer
from ..algorithms.normalizer import NormalizedFeatures
from ..algorithms.schedules import build_schedule

NOISE_DECAY = 0.1  # per step
ACTIVATIONS = {"elu": torch.nn.ELU, "relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}


@validation.validated_dataclass
class _UncheckedSettings:
    """The settings that SB3 does not validate, so that it would train with an invalid value. None means not given."""

    gamma: Fraction | None = None
    gae_lambda: Fraction | None = None
    tau: Fraction | None = None
    n_steps: Count | None = None
    n_epochs: Count | None = None
    batch_size: Count | None = None
    buffer_size: Count | None = None
    clip_range: NonNegative | None = None
    vf_coef: NonNegative | None = None
    max_grad_norm: NonNegative | None = None
    learning_starts: NonNegative | None = None
    target_policy_noise: NonNegative | None = None
    target_noise_clip: NonNegative | None = None
    ent_coef: float | None = None


def _check_ranges(settings: Mapping[str, Any]) -> None:
    values = {name: settings[name] for name in validation.get_field_names(_UncheckedSettings) if name in settings}
    if str(values.get("ent_coef")).startswith("auto"):  # SAC's may be learned
        del values["ent_coef"]
    _UncheckedSettings(**values)


def _parse_per_action(name: str, value: Any, action_space: gym.Space) -> np.ndarray:
    values = np.array([validation.check_number(name, each) for each in (value if isinstance(value, list) else [value])])
    if (len(values),) not in ((1,), action_space.shape):
        raise ValueError(f"{name} must be one number, or one for each value of the action, not {value!r}")
    return values


def expand_log_std(settings: dict[str, Any], action_space: Any) -> dict[str, Any]:
    """Convert a `log_std_init` that is a table by action group to a list. A group that the robot lacks is skipped."""
    network = settings.get("policy_kwargs", {})
    if not isinstance(by_group := network.get("log_std_init"), Mapping):
        return settings
    if not isinstance(action_space, gym.spaces.Dict) or action_space.keys() - by_group.keys():
        raise ValueError(f"log_std_init must have a number for each group of {action_space}, not {by_group!r}")
    values = [by_group[name] for name, space in action_space.items() for _ in range(math.prod(space.shape or ()))]
    return settings | {"policy_kwargs": network | {"log_std_init": values}}


def _takes_features_extractor(policy_class: type) -> bool:
    parameters = inspect.signature(policy_class).parameters.values()
    return any(each.name == "features_extractor_class" or each.kind is each.VAR_KEYWORD for each in parameters)


def convert_settings(
    given: Mapping[str, Any], policy_class: type, action_space: gym.Space, ignored_columns: Sequence[int]
) -> dict[str, Any]:
    """Return the constructor's keywords. They give the policy an input normalizer, if its class takes one."""
    _check_ranges(given)
    network = dict(given.get("policy_kwargs", {}))
    settings = {key: value for key, value in given.items() if key != "ignored_inputs"} | {"policy_kwargs": network}
    if _takes_features_extractor(policy_class):
        network["features_extractor_class"] = NormalizedFeatures
        if ignored_columns:
            network["features_extractor_kwargs"] = {"ignored": ignored_columns}
    elif ignored_columns:
        raise ValueError(f"ignored_inputs needs a features extractor, and {policy_class.__name__} takes none")
    if "activation_fn" in network:
        network["activation_fn"] = ACTIVATIONS[
            validation.check_choice("activation_fn", network["activation_fn"], ACTIVATIONS)
        ]
    if validation.check_choice("optimizer", settings.pop("optimizer", "adam"), OPTIMIZERS) == "muon":
        network["optimizer_class"] = build_sb3_optimizer
    if isinstance(log_std := network.get("log_std_init"), list):
        network["log_std_init"] = torch.tensor(_parse_per_action("log_std_init", log_std, action_space)).float()
    if "learning_rate" in settings:
        settings["learning_rate"] = build_schedule("learning_rate", settings["learning_rate"], 1)
    if isinstance(settings.get("train_freq"), list):
        settings["train_freq"] = tuple(settings["train_freq"])
    if std := settings.pop("action_noise", None):
        # Correlated in time: a gripper that flips at random in each step never holds an object.
        mean = np.zeros(action_space.shape or ())
        sigma = (mean + _parse_per_action("action_noise", std, action_space)) * np.sqrt(NOISE_DECAY * (2 - NOISE_DECAY))
        settings["action_noise"] = OrnsteinUhlenbeckActionNoise(mean, sigma, theta=NOISE_DECAY, dt=1)
    return settings
