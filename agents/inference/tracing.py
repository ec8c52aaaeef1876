"""Exports an agent of the plain protocol by tracing its `predict` with tensors in place of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from maniploco_envs.onnx_session import create_session
from maniploco_envs.validation import UsageError

from ..algorithms.environment import PLAIN
from .agent import ExternalAgent

CHECK_BATCH_SIZES = (3, 1, 3)
TOLERANCE = 1e-4


class _KeepTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is Tensor.numpy else func(*args, **(kwargs or {}))


def _name_outputs(action: Any) -> Mapping[str, Any]:
    return action if isinstance(action, Mapping) else {"action": action}


class TracedPredict(nn.Module):
    """Maps tensors in the order of `input_shapes` to those of `output_names`."""

    def __init__(self, agent: ExternalAgent) -> None:
        super().__init__()
        self._predict = agent.model.predict
        self.networks = nn.ModuleList(each for each in vars(agent.model).values() if isinstance(each, nn.Module))
        self.input_shapes = dict(sorted(agent.shapes.items()))
        self.output_names = list(_name_outputs(agent.action_space))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        observation = dict(zip(self.input_shapes, inputs, strict=True))
        with _KeepTensors():
            action = _name_outputs(self._predict(observation.get(PLAIN, observation)))
        return tuple(action[name] for name in self.output_names)


def check_export(agent: ExternalAgent, model: bytes) -> None:
    """Raise UsageError unless `model` gives the agent's actions. A trace holds no Python state and no other branch."""
    session, rng = create_session(model), np.random.default_rng(0)
    for batch_size in CHECK_BATCH_SIZES:
        inputs = {key: rng.standard_normal((batch_size, *shape), np.float32) for key, shape in agent.shapes.items()}
        expected = _name_outputs(agent.predict(inputs.get(PLAIN, inputs))[0])
        for name, values in zip(expected, session.run(list(expected), inputs), strict=True):
            if values.shape != expected[name].shape or not np.allclose(values, expected[name], atol=TOLERANCE):
                raise UsageError(f"the trace gives another {name!r}, so `predict` depends on state or on chance")
