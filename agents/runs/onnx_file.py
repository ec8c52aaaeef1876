"""Exports a PyTorch module as an ONNX file with JSON metadata."""

import importlib.util
import inspect
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from .files import write_atomically

OPSET = 18  # the oldest that PyTorch's exporter writes, for the runtimes on robots' computers


def write_onnx(
    path: Path,
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    output_names: Sequence[str],
    dynamic_axes: Mapping[int, str],
    metadata: Mapping[str, Any],
) -> None:
    """Write the result of `convert_module` to `path`, as `write_model` does."""
    write_model(path, convert_module(module, inputs, output_names, dynamic_axes), metadata)


def require_onnx() -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise ModuleNotFoundError("exporting needs ONNX: pip install 'maniploco[onnx]'")


def convert_module(
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    output_names: Sequence[str],
    dynamic_axes: Mapping[int, str],
) -> Any:
    """Return the ONNX ModelProto of `module`, whose `forward` takes the values of `inputs`.

    Args:
        module: In evaluation mode.
        inputs: Examples by name, with a size of 2 or more on each dynamic axis.
        output_names: In the order of the module's results.
        dynamic_axes: The name of each axis that has a free size, in every input.
    """
    require_onnx()
    shapes = {name: dict(dynamic_axes) for name in inputs}
    is_variadic = inspect.getfullargspec(module.forward).varargs is not None
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)  # the exporter lists the optional packages that it did not find
        program: Any = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=(tuple(shapes.values()),) if is_variadic else tuple(shapes.values()),
            opset_version=OPSET,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return model


def write_model(path: Path, model: Any, metadata: Mapping[str, Any]) -> None:
    """Write an ONNX ModelProto, with each value of `metadata` as JSON."""
    model.producer_name = "maniploco"
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(path, model.SerializeToString())
