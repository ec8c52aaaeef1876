"""Copies the state of a Stable-Baselines3 model to a Checkpoint, and back."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr

from maniploco_envs.core.spaces import ActionPacking

from ..runs.checkpoint import Checkpoint

COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_current_progress_remaining")
PROCESS_ATTRIBUTES = frozenset(
    {
        *("_last_obs", "_last_original_obs", "_last_episode_starts", "_total_timesteps", "_num_timesteps_at_start"),
        *("_custom_logger", "_bfloat16", "learning_starts", "n_envs", "seed", "start_time", "verbose"),
    }
)
"""These attributes describe one call of `learn` on one machine, so they are not stored."""
KNOWN_PACKAGES = ("stable_baselines3", "maniploco_agents")


def check_finite_weights(model: BaseAlgorithm) -> None:
    """Raise ValueError if a tensor of the policy holds NaN or infinity."""
    for name, tensor in (model.policy.state_dict() | _get_variables(model)).items():
        if not tensor.isfinite().all():
            raise ValueError(
                f"the tensor {name!r} is not finite after {model.num_timesteps:,} steps: training diverged; "
                "check the scale of the rewards and the learning rate"
            )


def capture_state(model: BaseAlgorithm, notes: dict[str, Any]) -> Checkpoint:
    """Return the checkpoint of `model`. `notes` are stored with those of the model's `get_checkpoint_notes`."""
    check_finite_weights(model)
    action_space = model.packing.space if hasattr(model, "packing") else model.action_space
    counters = {name: getattr(model, name) for name in COUNTERS}
    notes = getattr(model, "get_checkpoint_notes", dict)() | notes | {"variables": _get_variables(model)}
    if type(model).__module__.partition(".")[0] not in KNOWN_PACKAGES:
        notes["attributes"] = _get_attributes(model)
    return Checkpoint(model.observation_space, action_space, model.get_parameters(), counters, notes)


def restore_state(model: BaseAlgorithm, checkpoint: Checkpoint) -> None:
    """Load `checkpoint` into a model that was built with the checkpoint's settings."""
    action_space = checkpoint.action_space
    if isinstance(action_space, spaces.Dict):
        action_space = ActionPacking(action_space).box
    if (model.observation_space, model.action_space) != (checkpoint.observation_space, action_space):
        raise ValueError("the checkpoint was saved for other observation or action spaces than this environment's")
    for name in COUNTERS:
        setattr(model, name, checkpoint.counters[name])
    if hasattr(model, "set_checkpoint_notes"):
        model.set_checkpoint_notes(checkpoint.notes)
    if _get_shapes(checkpoint.parameters["policy"]) != _get_shapes(model.policy.state_dict()):
        raise ValueError("the checkpoint holds another network than the one that its settings describe")
    model.set_parameters(checkpoint.parameters, exact_match=False)  # a shipped policy has no optimizer
    for name, value in checkpoint.notes.get("variables", {}).items():
        _get_variables(model)[name].data.copy_(value)
    for name, value in checkpoint.notes.get("attributes", {}).items():
        _set_attribute(model, name, value)


def copy_learned_attributes(source: BaseAlgorithm, model: BaseAlgorithm) -> None:
    """Copy what `source` has learned outside its policy, wherever the shapes agree. Settings are not copied."""
    for name, value in _get_variables(source).items():
        _get_variables(model)[name].data.copy_(value)
    if type(source).__module__.partition(".")[0] in KNOWN_PACKAGES:
        return
    for name, value in _get_attributes(source).items():
        current = getattr(model, name, None)
        if isinstance(value, np.ndarray | torch.Tensor):
            is_compatible = getattr(current, "shape", value.shape) == value.shape
        else:
            is_compatible = isinstance(current, torch.nn.Module) and _get_shapes(current.state_dict()) == _get_shapes(
                value
            )
        if is_compatible:
            _set_attribute(model, name, value)


def _get_variables(model: BaseAlgorithm) -> dict[str, torch.Tensor]:
    """Return the tensors that SB3 saves apart from `get_parameters`, such as SAC's temperature."""
    return {name: recursive_getattr(model, name) for name in model._get_torch_save_params()[1]}


def _get_attributes(model: BaseAlgorithm) -> dict[str, Any]:
    """Return the numeric state that SB3's `save` would pickle, such as ARS's `weights` or a subclass's network."""
    attributes: dict[str, Any] = {}
    excluded = {*PROCESS_ATTRIBUTES, *COUNTERS, *model._excluded_save_params(), *model.get_parameters()}
    policy_modules = set(model.policy.modules())
    for name, value in vars(model).items():
        match value:
            case _ if name in excluded:
                continue
            case torch.nn.Module() | torch.optim.Optimizer() if value not in policy_modules:
                attributes[name] = value.state_dict()
            case np.ndarray() | np.generic() if value.dtype.kind in "fiub":
                attributes[name] = value
            case torch.Tensor() | int() | float():
                attributes[name] = value
    return attributes


def _set_attribute(model: BaseAlgorithm, name: str, value: Any) -> None:
    current_value = getattr(model, name, None)
    if isinstance(current_value, torch.nn.Module | torch.optim.Optimizer):
        current_value.load_state_dict(value)
    elif isinstance(current_value, torch.Tensor):
        current_value.data = value.to(current_value.device)  # an optimizer may refer to this tensor
    elif not isinstance(value, dict):
        setattr(model, name, value.to(model.device) if isinstance(value, torch.Tensor) else value)


def _get_shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
