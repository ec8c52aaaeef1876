"""Connects symbolic scalars to tensors, and serializes them as an ONNX model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...runs.onnx_file import OPSET
from .scalars import Node, Scalar, StateVariable, to_float

STATE_INPUT = "script_state"
STATE_OUTPUT = "next_script_state"


def unpack_columns(tensor: Node, width: int) -> np.ndarray:
    """Return a (batch, width) tensor as a (1, width) array of scalars."""
    converted = Node("Cast", tensor, to=np.float64)
    return np.array([[Scalar("Gather", converted, np.array([column]), axis=1) for column in range(width)]], object)


class GraphBuilder:
    """Builds a model whose inputs are float32 batches of `input_shapes`.

    If the outputs depend on state variables, it also has the float64 input STATE_INPUT and the output STATE_OUTPUT.
    """

    def __init__(self, input_shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.inputs = {name: Node("Input", name=name) for name in input_shapes}
        self._input_shapes = input_shapes
        batch_size = Node("Shape", next(iter(self.inputs.values())), end=1)
        self._column_shape = Node("Concat", batch_size, np.array([1]), axis=0)
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._node_names: dict[Node, str] = {}
        self._common_names: dict[Any, str] = {}

    def pack_columns(self, values: Iterable[Any], dtype: Any) -> Node:
        """Return scalars and constants as one (batch, len(values)) tensor."""
        columns = [to_float(value) for value in values]
        expanded = (each if isinstance(each, Node) else Node("Expand", each, self._column_shape) for each in columns)
        return Node("Cast", Node("Concat", *expanded, axis=1), to=dtype)

    def call_model(self, model: onnx.ModelProto, inputs: Mapping[str, Node]) -> dict[str, Node]:
        """Inline `model`, and return its outputs by name."""
        call = Node("Model", *(inputs[each.name] for each in model.graph.input), model=model)
        return {each.name: Node("ModelOutput", call, name=each.name) for each in model.graph.output}

    def build_model(self, outputs: Mapping[str, tuple[Node, Any, tuple[int, ...]]]) -> onnx.ModelProto:
        """`outputs` holds each output's tensor, dtype and shape without the batch axis. Call it once."""
        input_types: dict[str, Any] = {name: (np.float32, shape) for name, shape in self._input_shapes.items()}
        roots = [tensor for tensor, _, _ in outputs.values()]
        if state := [node for node in _find_live_nodes(roots) if isinstance(node, StateVariable)]:
            for column, variable in enumerate(state):
                arguments = [STATE_INPUT, self._add_constant(np.array([column]))]
                self._node_names[variable] = self._add_node("Gather", arguments, {"axis": 1})
            input_types[STATE_INPUT] = np.float64, (len(state),)
            roots.append(self.pack_columns((variable.next_value for variable in state), np.float64))
            outputs = {**outputs, STATE_OUTPUT: (roots[-1], np.float64, (len(state),))}
        for node in _find_live_nodes(roots):
            if node not in self._node_names:
                self._node_names[node] = self._serialize_node(node)
        for name, (tensor, _, _) in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._node_names[tensor]], [name]))
        graph = helper.make_graph(
            self._nodes,
            "policy",
            [_describe_tensor(name, dtype, shape) for name, (dtype, shape) in input_types.items()],
            [_describe_tensor(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()],
            self._initializers,
        )
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def _serialize_node(self, node: Node) -> str:
        """Return the name of the node's output. That of an inlined model is the prefix of its tensors' names."""
        names = [self._node_names[each] if isinstance(each, Node) else self._add_constant(each) for each in node.inputs]
        if node.op_type == "Input":
            return node.attributes["name"]
        if node.op_type == "ModelOutput":
            return names[0] + node.attributes["name"]
        if node.op_type == "Model":
            prefix = f"model{len(self._nodes)}/"
            graph = onnx.compose.add_prefix_graph(node.attributes["model"].graph, prefix)
            for name, model_input in zip(names, graph.input, strict=True):
                self._nodes.append(helper.make_node("Identity", [name], [model_input.name]))
            self._nodes += graph.node
            self._initializers += graph.initializer
            return prefix
        attributes = {"to": _get_element_type(node.attributes["to"])} if node.op_type == "Cast" else node.attributes
        return self._add_node(node.op_type, names, attributes)

    def _add_node(self, op_type: str, input_names: list[str], attributes: Mapping[str, Any]) -> str:
        """Return the output's name. Equal subexpressions share one node."""
        if (key := (op_type, *input_names, *attributes.items())) not in self._common_names:
            self._common_names[key] = name = f"t{len(self._common_names)}"
            self._nodes.append(helper.make_node(op_type, input_names, [name], **attributes))
        return self._common_names[key]

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._common_names:
            self._common_names[key] = name = f"c{len(self._common_names)}"
            self._initializers.append(numpy_helper.from_array(array, name))
        return self._common_names[key]


def _find_live_nodes(roots: Iterable[Node]) -> list[Node]:
    """Return the nodes that `roots` depend on, directly or through the state, in topological order."""
    live: set[Node] = set()
    pending: list[Any] = list(roots)
    while pending:
        if isinstance(node := pending.pop(), Node) and node not in live:
            live.add(node)
            pending += [node.next_value] if isinstance(node, StateVariable) else node.inputs
    return sorted(live, key=lambda node: node.serial_number)


def _get_element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe_tensor(name: str, dtype: Any, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _get_element_type(dtype), ["batch", *shape])
