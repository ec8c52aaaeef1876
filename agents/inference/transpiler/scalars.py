"""Symbolic scalars, and the operations on them. An operation on constants returns a constant."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_serial_numbers = itertools.count()


class TranslationError(Exception):
    """The code uses a construct that has no equivalent in the graph."""


class Node:
    """An ONNX operator with one output. Each input is a Node or a constant."""

    def __init__(self, op_type: str, *inputs: Any, **attributes: Any) -> None:
        self.op_type = op_type
        self.inputs = inputs
        self.attributes = attributes
        self.serial_number = next(_serial_numbers)
        """It exceeds those of the inputs, so it gives a topological order."""


class Scalar(Node):
    """One float64 for each environment, with the shape (batch, 1). NumPy's object arrays use its operators."""

    def __bool__(self) -> bool:
        raise TranslationError("a value that depends on the observation is used where a constant is required")

    def __add__(self, other: Any) -> Any:
        return add(self, other)

    def __sub__(self, other: Any) -> Any:
        return subtract(self, other)

    def __rsub__(self, other: Any) -> Any:
        return subtract(other, self)

    def __mul__(self, other: Any) -> Any:
        return multiply(self, other)

    def __truediv__(self, other: Any) -> Any:
        return divide(self, other)

    __radd__ = __add__
    __rmul__ = __mul__


class Condition(Scalar):
    """One boolean for each environment."""


class StateVariable(Scalar):
    """A column of the graph's state. The graph returns `next_value` in that column."""

    def __init__(self) -> None:
        super().__init__("State")
        self.next_value: Any = self


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | int | float | np.number | np.bool_)


def is_same_number(a: Any, b: Any) -> bool:
    """Return whether `a` and `b` are known to be equal during translation. NaN equals NaN."""
    return a is b or (not isinstance(a, Node) and not isinstance(b, Node) and (a == b or (a != a and b != b)))


def has_op_type(value: Any, op_type: str) -> bool:
    return isinstance(value, Node) and value.op_type == op_type


def to_float(value: Any) -> Any:
    if isinstance(value, Condition):
        return Scalar("Cast", value, to=np.float64)
    return value if isinstance(value, Scalar) else float(value)


def to_bool(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return to_bool(value.item())
    if isinstance(value, Scalar):
        return value if isinstance(value, Condition) else logical_not(equal(value, 0.0))
    return bool(value)


def _define_operation(op_type: str, fold: Callable[..., Any], result_type: type[Scalar] = Scalar) -> Callable[..., Any]:
    def apply_operation(*operands: Any) -> Any:
        if any(isinstance(operand, Scalar) for operand in operands):
            return result_type(op_type, *map(to_float, operands))
        return fold(*operands)

    return apply_operation


_add = _define_operation("Add", operator.add)
_subtract = _define_operation("Sub", operator.sub)
_multiply = _define_operation("Mul", operator.mul)
divide = _define_operation("Div", np.divide)
power = _define_operation("Pow", operator.pow)
negate = _define_operation("Neg", operator.neg)
absolute = _define_operation("Abs", abs)
minimum = _define_operation("Min", min)
maximum = _define_operation("Max", max)
floor = _define_operation("Floor", math.floor)
round_half_even = _define_operation("Round", round)
sqrt = _define_operation("Sqrt", np.sqrt)
exp = _define_operation("Exp", np.exp)
sin = _define_operation("Sin", np.sin)
equal = _define_operation("Equal", operator.eq, Condition)
less = _define_operation("Less", operator.lt, Condition)
less_equal = _define_operation("LessOrEqual", operator.le, Condition)


def add(a: Any, b: Any) -> Any:
    return b if is_same_number(a, 0) else a if is_same_number(b, 0) else _add(a, b)


def subtract(a: Any, b: Any) -> Any:
    return a if is_same_number(b, 0) else _subtract(a, b)


def multiply(a: Any, b: Any) -> Any:
    """A constant factor of 0 gives 0, which removes most of the terms of a rotation about a joint's axis."""
    for factor, other in ((a, b), (b, a)):
        if isinstance(other, Scalar) and is_same_number(factor, 0):
            return 0.0
        if isinstance(other, Scalar) and is_same_number(factor, 1):
            return other
    return _multiply(a, b)


def floor_divide(a: Any, b: Any) -> Any:
    return floor(divide(a, b))


def modulo(a: Any, b: Any) -> Any:
    return subtract(a, multiply(floor_divide(a, b), b))


def truncate(value: Any) -> Any:
    if isinstance(value, Scalar):
        return value if isinstance(value, Condition) else copysign(floor(absolute(value)), value)
    return int(value)


def clip(value: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(value, low), high)


def copysign(magnitude: Any, sign: Any) -> Any:
    return select(less(sign, 0), negate(absolute(magnitude)), absolute(magnitude))


def hypot(*values: Any) -> Any:
    return sqrt(sum(multiply(value, value) for value in values))


def cos(angle: Any) -> Any:
    return sin(add(angle, math.pi / 2)) if isinstance(angle, Scalar) else math.cos(angle)


def atan2(y: Any, x: Any) -> Any:
    """ONNX has no Atan2, and ONNX Runtime computes Atan only in float32."""
    if not isinstance(y, Scalar) and not isinstance(x, Scalar):
        return math.atan2(y, x)
    ratio = select(equal(y, 0), 0.0, divide(y, absolute(x)))
    angle = Scalar("Cast", Node("Atan", Node("Cast", ratio, to=np.float32)), to=np.float64)
    return select(less(x, 0), subtract(copysign(math.pi, y), angle), angle)


def asin(value: Any) -> Any:
    return atan2(value, sqrt(subtract(1, multiply(value, value))))


def logical_not(value: Any) -> Any:
    value = to_bool(value)
    if isinstance(value, bool):
        return not value
    return value.inputs[0] if value.op_type == "Not" else Condition("Not", value)


def logical_and(a: Any, b: Any) -> Any:
    a, b = to_bool(a), to_bool(b)
    if a is False or b is False:
        return False
    return b if a is True or a is b else a if b is True else Condition("And", a, b)


def logical_or(a: Any, b: Any) -> Any:
    """The masks of an `if` statement's two branches simplify to the mask that it started with."""
    a, b = to_bool(a), to_bool(b)
    if a is True or b is True or _are_complements(a, b):
        return True
    is_conjunctions = has_op_type(a, "And") and has_op_type(b, "And")
    if is_conjunctions and a.inputs[0] is b.inputs[0] and _are_complements(a.inputs[1], b.inputs[1]):
        return a.inputs[0]
    return b if a is False or a is b else a if b is False else Condition("Or", a, b)


def _are_complements(a: Any, b: Any) -> bool:
    return any(has_op_type(first, "Not") and first.inputs[0] is second for first, second in ((a, b), (b, a)))


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    condition = to_bool(condition)
    if condition is False:
        return if_false
    if condition is True or is_same_number(if_true, if_false):
        return if_true
    if all(isinstance(value, Condition | bool | np.bool_) for value in (if_true, if_false)):
        return logical_or(logical_and(condition, if_true), logical_and(logical_not(condition), if_false))
    if has_op_type(if_false, "Where") and if_false.inputs[0] is condition:
        if_false = if_false.inputs[2]
    return Scalar("Where", condition, to_float(if_true), to_float(if_false))


def assume_condition(condition: Any, value: Any) -> Any:
    """Return a simpler form of `value` that is valid where `condition` holds."""
    return value.inputs[1] if has_op_type(value, "Where") and value.inputs[0] is condition else value
