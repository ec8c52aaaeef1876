"""The Muon optimiser (Jordan et al., 2024), combined with Adam for the parameters that are not hidden matrices."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

OPTIMIZERS = ("adam", "muon")
MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5
ADAM_UPDATE_RMS = 0.2  # Muon's update is scaled to this, so that one learning rate serves both
MIN_HIDDEN_WIDTH = 32


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class MuonWithAdam(torch.optim.Adam):
    """Applies Muon to the parameter groups with `"muon": True`, and Adam to the others.

    `torch.optim.Muon` always iterates in bfloat16, which is over ten times slower on processors that emulate it.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"] if group.get("muon") else ():
                if parameter.grad is not None:
                    self._update_matrix(parameter, parameter.grad, group["lr"])
                    parameter.grad = None  # so that Adam skips it
        super().step()

    def _update_matrix(self, parameter: Tensor, gradient: Tensor, learning_rate: float | Tensor) -> None:
        state = self.state[parameter]
        if not state:  # Adam's `load_state_dict` requires "step"
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        update = orthogonalize(gradient.lerp(momentum, MOMENTUM))  # Nesterov
        parameter.sub_(update.mul_(learning_rate), alpha=ADAM_UPDATE_RMS * math.sqrt(max(parameter.shape)))


def build_sb3_optimizer(parameters: Iterable[Tensor], lr: float) -> MuonWithAdam:
    """Serve as `optimizer_class` for SB3's policies.

    They pass no layer names, so any matrix with at least MIN_HIDDEN_WIDTH rows counts as hidden.
    """
    groups: dict[bool, list[Tensor]] = {False: [], True: []}
    for parameter in parameters:
        groups[parameter.ndim == 2 and len(parameter) >= MIN_HIDDEN_WIDTH].append(parameter)
    return MuonWithAdam({"params": group, "lr": lr, "muon": is_muon} for is_muon, group in groups.items())
