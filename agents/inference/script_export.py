"""Builds the ONNX models of the agents that are programs: a script over a network, and the model-based controller."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces

from maniploco_envs.commanding.policy_runner import as_records
from maniploco_envs.commanding.scripted import ScriptRunner
from maniploco_envs.core.fields import as_matrix
from maniploco_envs.validation import UsageError

from ..scripted import ScriptedAgent
from .baselines import ControllerAgent
from .transpiler.generators import advance_generator
from .transpiler.graph import GraphBuilder, unpack_columns
from .transpiler.interpreter import TRANSLATION_ERRORS, Interpreter
from .transpiler.scalars import Node, StateVariable
from .transpiler.values import iterate_fields, to_object_dtype


def build_script_model(agent: ScriptedAgent, tracking_model: onnx.ModelProto) -> onnx.ModelProto:
    """Translate one call of `ScriptRunner.compute_action`, with `tracking_model` as its tracking policy."""
    builder, runner = GraphBuilder(agent.input_shapes), agent.create_runner(1)
    policy_runner = runner.policy_runner
    runner.work_observations = np.zeros(1, to_object_dtype(runner.work_observations.dtype))
    state_variables = {}
    for name in policy_runner.BUFFER_NAMES:
        buffer = np.zeros(1, to_object_dtype(getattr(policy_runner, name).dtype))
        for field in iterate_fields(buffer):
            field[...] = np.frompyfunc(lambda _: StateVariable(), 1, 1)(field)
        setattr(policy_runner, name, buffer)
        state_variables[name] = _flatten_records(buffer)

    def advance_scripts(_: ScriptRunner, should_restart: np.ndarray) -> np.ndarray:
        records = runner.work_observations, policy_runner.requests
        return np.array([advance_generator(runner.script, runner.create_pilot(0), records, should_restart[0])], object)

    def predict(inputs: Mapping[str, Any], *_: Any) -> tuple[dict[str, np.ndarray], None]:
        if missing_names := [each.name for each in tracking_model.graph.input if each.name not in inputs]:
            raise UsageError(f"its tracking policy reads {missing_names}, which a script does not provide")
        tensors = {
            key: values if isinstance(values, Node) else builder.pack_columns(values[0], np.float32)
            for key, values in inputs.items()
        }
        outputs = builder.call_model(tracking_model, tensors)
        return {name: unpack_columns(each, agent.action_space[name].shape[0]) for name, each in outputs.items()}, None

    overrides: dict[Any, Any] = {
        ScriptRunner.advance_scripts: advance_scripts,
        as_records: _unflatten_records,
        as_matrix: _flatten_records,
        predict: predict,
    }
    policy_runner.predict = predict
    observation = {
        key: unpack_columns(builder.inputs[key], shape[0]) if len(shape) == 1 else builder.inputs[key]
        for key, shape in agent.input_shapes.items()
    }
    try:
        action = Interpreter(overrides).call_function(runner.compute_action, observation)
    except TRANSLATION_ERRORS as error:
        location = "".join(f" ({note})" for note in getattr(error, "__notes__", [])[:1])
        raise UsageError(f"this script cannot be exported: {error}{location}") from error
    for name, variables in state_variables.items():
        for variable, value in zip(variables.flat, _flatten_records(getattr(policy_runner, name)).flat, strict=True):
            variable.next_value = value
    return _build_action_model(builder, action, agent.action_space)


def build_controller_model(agent: ControllerAgent) -> onnx.ModelProto:
    """Under `controller="residual"` the environment adds the controller's action, so the agent's is constant."""
    observation = {key: np.zeros((1, *shape), np.float32) for key, shape in agent.shapes.items()}
    return _build_action_model(GraphBuilder(agent.shapes), agent.predict(observation)[0], agent.action_space)


def _build_action_model(builder: GraphBuilder, action: Mapping[str, np.ndarray], space: spaces.Dict) -> onnx.ModelProto:
    outputs: dict[str, Any] = {}
    for name, group in space.items():
        tensor = builder.pack_columns(action[name].flat, group.dtype)
        outputs[name] = tensor if group.shape else Node("Squeeze", tensor, np.array([1])), group.dtype, group.shape
    return builder.build_model(outputs)


def _flatten_records(records: np.ndarray) -> np.ndarray:
    """As `as_matrix`, for one symbolic record. The result is a copy."""
    return np.concatenate([field.reshape(1, -1) for field in iterate_fields(records)], axis=1)


def _unflatten_records(matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As `as_records`, for one symbolic row."""
    records, values = np.zeros(1, to_object_dtype(dtype)), iter(matrix.flat)
    for field in iterate_fields(records):
        field[0] = [next(values) for _ in range(field.size)]
    return records
