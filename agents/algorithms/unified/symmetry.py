"""Ties a UnifiedPolicy's weights so that a mirrored observation gives the mirrored action and the same values.

Hidden units come in pairs, which are swapped by the mirror. Every sample then trains both sides of the robot,
and the forward pass, the checkpoint and the export are those of an ordinary network.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from maniploco_envs.core.fields import HISTORY, PRIVILEGED
from maniploco_envs.core.structure import Symmetry
from maniploco_envs.robots.symmetry import Mirror

from .policy import UnifiedPolicy


def swap_pairs(width: int) -> Mirror:
    """Return the mirror of a hidden layer. With an odd `width`, the last unit is its own mirror image."""
    return Mirror(np.minimum(np.arange(width) ^ 1, width - 1), np.ones(width))


class WeightTying:
    def __init__(self, policy: UnifiedPolicy, symmetry: Symmetry) -> None:
        self._device = policy.device
        self._tied: list[tuple[Tensor, Tensor, Tensor]] = []
        """Each parameter, with the signed permutation of its flattened values."""
        onboard = Mirror.concatenate([symmetry.observation[key] for key in policy.onboard_keys])
        privileged = symmetry.observation[PRIVILEGED].select(0, policy.privileged_width)
        history = symmetry.observation[HISTORY]
        policy.onboard_normalizer.set_mirror(onboard)
        policy.privileged_normalizer.set_mirror(privileged)

        features = self._tie_layers(policy.trunk, Mirror.concatenate([onboard, swap_pairs(policy.latent_width)]))
        for head, columns in zip(policy.heads, policy.head_columns, strict=True):
            indices = np.array([columns.index(index) for index in symmetry.action.indices[columns]])
            self._tie_layers(head, features, Mirror(indices, symmetry.action.signs[columns]))
        values = Mirror.from_signs((1,) * len(policy.return_normalizer.mean))
        self._tie_layers(policy.critic, Mirror.concatenate([onboard, privileged]), values)
        if policy.encoder:
            encoded = privileged.select(0, policy.encoder_inputs)
            if (encoded.indices >= policy.encoder_inputs).any():
                raise ValueError(
                    f"encoder_inputs={policy.encoder_inputs} separates a joint from its mirror image; "
                    "end it between two fields, or set symmetry=False"
                )
            self._tie_layers(policy.encoder, encoded)
        if policy.estimator:
            policy.history_normalizer.set_mirror(history)
            self._tie_layers(policy.estimator.layers, history)
        self._tie(policy.log_std, symmetry.action.indices, np.abs(symmetry.action.signs))

    def _tie_layers(self, network: nn.Module, inputs: Mirror, outputs: Mirror | None = None) -> Mirror:
        """Tie a stack of linear layers, and return the mirror of its output. `outputs` defaults to swapped pairs."""
        layers = [layer for layer in network.children() if isinstance(layer, nn.Linear)]
        for layer in layers:
            rows = outputs if outputs and layer is layers[-1] else swap_pairs(layer.out_features)
            columns = Mirror.concatenate([inputs] * (layer.in_features // len(inputs.indices)))  # over time steps
            indices = rows.indices[:, None] * layer.in_features + columns.indices
            self._tie(layer.weight, indices, np.outer(rows.signs, columns.signs))
            self._tie(layer.bias, *rows)
            inputs = rows
        return inputs

    def _tie(self, parameter: Tensor, indices: np.ndarray, signs: np.ndarray) -> None:
        signs_tensor = torch.tensor(signs, dtype=torch.float32, device=self._device)
        self._tied.append((parameter, torch.tensor(indices, device=self._device), signs_tensor))

    @torch.no_grad()
    def initialize_weights(self) -> None:
        """Make random initial weights symmetric, and restore the variance that averaging takes from the matrices."""
        self.project_weights()
        for parameter, _, _ in self._tied:
            if parameter.ndim == 2:
                parameter.mul_(math.sqrt(2))

    @torch.no_grad()
    def project_weights(self) -> None:
        for parameter, indices, signs in self._tied:
            parameter.lerp_(parameter.take(indices) * signs, 0.5)

    def project_gradients(self) -> None:
        """Average each gradient with the one that the mirrored batch would give."""
        for parameter, indices, signs in self._tied:
            if (gradient := parameter.grad) is not None:
                gradient.lerp_(gradient.take(indices) * signs, 0.5)
