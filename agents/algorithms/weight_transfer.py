"""Copies a trained policy into a new one that may have more observation keys, and computes the same actions.

Each index of a tensor's axis has a label, and values are copied between equal labels. Added inputs get zero weights.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import Tensor

from maniploco_envs.core.fields import PRIVILEGED
from maniploco_envs.validation import UsageError

from .model_state import copy_learned_attributes
from .normalizer import Normalizer
from .unified.algorithm import UnifiedPPO
from .unified.policy import UnifiedPolicy

MAX_NORMALIZER_COUNT = 500_000
"""The source's input statistics count as this many samples, so that they follow the changed task."""

Labels = list[Hashable]
Shapes = Mapping[str, tuple[int, ...]]


def transfer_weights(source: BaseAlgorithm, source_shapes: Shapes, model: BaseAlgorithm, shapes: Shapes) -> None:
    """Initialize `model` from `source`. Each of the shapes is that of a model's observation, by key."""
    for key, shape in source_shapes.items():
        if shapes.get(key) != shape:
            found = f"has the shape {shapes[key]}" if key in shapes else "is absent"
            raise UsageError(f"the policy of --init-from reads the observation {key!r} of shape {shape}, which {found}")
    if isinstance(model, UnifiedPPO) and isinstance(source, UnifiedPPO):
        model.prepare_fine_tuning(source)
    elif model.action_space != source.action_space:
        raise UsageError(f"the policy of --init-from has the action {source.action_space}, not {model.action_space}")
    tensors = model.policy.state_dict()  # they share the policy's memory
    for name, old in source.policy.state_dict().items():
        new = tensors.get(name)
        if name.startswith("encoder.") and getattr(model.policy, "adaptation", None) == "history":
            continue  # PPO now trains the source's estimator, which needs no target
        if new is not None and new.shape == old.shape:
            new.copy_(old)
        elif old.numel() and (
            new is None
            or not _copy_by_labels(old, _label_axes(source, source_shapes, name), new, _label_axes(model, shapes, name))
        ):
            found = "absent" if new is None else str(tuple(new.shape))
            raise UsageError(
                f"the policy of --init-from has another network: its tensor {name!r} is {tuple(old.shape)}, "
                f"and is {found} under these settings"
            )
    copy_learned_attributes(source, model)
    for module in model.policy.modules():
        if isinstance(module, Normalizer):
            module.count.clamp_(max=MAX_NORMALIZER_COUNT)


def _copy_by_labels(old: Tensor, old_labels: list[Labels], new: Tensor, new_labels: list[Labels]) -> bool:
    """Copy a vector or a matrix into a larger one. Return False if `new` lacks a label of `old`."""
    positions = [{label: index for index, label in enumerate(labels)} for labels in new_labels]
    if old.ndim > 2 or any(not axis.keys() >= set(labels) for axis, labels in zip(positions, old_labels, strict=True)):
        return False
    rows, *columns = (
        torch.tensor([axis[label] for label in labels]) for axis, labels in zip(positions, old_labels, strict=True)
    )
    new[rows] = 0  # added rows keep their initial values
    new[(rows[:, None], *columns) if columns else rows] = old.to(new.device)
    return True


def _label_range(name: str, size: int) -> Labels:
    return [(name, size, index) for index in range(size)]


def _label_keys(shapes: Shapes, keys: Iterable[str]) -> Labels:
    return [label for key in keys for label in _label_range(key, math.prod(shapes[key]))]


def _label_axes(model: BaseAlgorithm, shapes: Shapes, name: str) -> list[Labels]:
    """Return the labels of each axis of the policy's tensor `name`, whose shape depends on the spaces."""
    policy, shape = model.policy, model.policy.state_dict()[name].shape
    labels = [_label_range("unit", size) for size in shape]
    if isinstance(policy, UnifiedPolicy):
        for axis, axis_labels in _label_unified_axes(policy, name).items():
            labels[axis] = axis_labels
    elif len(inputs := _label_keys(shapes, sorted(shapes))) <= shape[-1]:
        labels[-1] = inputs + _label_range("action", shape[-1] - len(inputs))  # a Q-network also reads the action
    return labels


def _label_unified_axes(policy: UnifiedPolicy, name: str) -> dict[int, Labels]:
    shapes: Any = policy.shapes
    onboard, privileged = _label_keys(shapes, policy.onboard_keys), _label_keys(shapes, shapes.keys() & {PRIVILEGED})
    actions = [
        each for group, part in policy.packing.slices.items() for each in _label_range(group, part.stop - part.start)
    ]
    actor_inputs = onboard + _label_range("latent", policy.latent_width)
    match name.split("."):
        case ["onboard_normalizer", _]:
            return {0: onboard}
        case ["critic", "0", "weight"]:
            return {1: onboard + privileged}
        case ["trunk", "0", "weight"]:
            return {1: actor_inputs}
        case ["log_std"]:
            return {0: actions}
        case ["heads", head, layer, kind]:
            axes = {1: actor_inputs} if (len(policy.trunk), layer, kind) == (0, "0", "weight") else {}
            if int(layer) == len(policy.heads[int(head)]) - 1:  # type: ignore[arg-type]
                axes[0] = [actions[column] for column in policy.head_columns[int(head)]]
            return axes
    return {}
