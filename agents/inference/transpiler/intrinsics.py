"""The symbolic equivalents of Python's operators, and of functions from `builtins`, `math` and NumPy."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import scalars as s
from .scalars import Scalar, TranslationError
from .values import Iteration, list_items

Function = Callable[..., Any]


def _vectorize(function: Function) -> Function:
    """Return `function` with NumPy's broadcasting. An array result has the dtype `object`."""

    def apply_elementwise(*operands: Any) -> Any:
        if all(map(s.is_number, operands)):
            return function(*operands)
        return np.frompyfunc(function, len(operands), 1)(*(np.asarray(operand, object) for operand in operands))

    return apply_elementwise


def _define_operator(native: Function, symbolic: Function) -> Function:
    elementwise = _vectorize(symbolic)

    def apply_operator(*operands: Any) -> Any:
        is_symbolic = any(isinstance(operand, Scalar | np.ndarray) for operand in operands)
        return elementwise(*operands) if is_symbolic else native(*operands)

    return apply_operator


def _contains(item: Any, container: Any) -> bool:
    if any(isinstance(value, Scalar) for value in (item, *container)):
        raise TranslationError("the operands of `in` must be constant")
    return item in container


def _is_identical(a: Any, b: Any) -> bool:
    if s.is_number(a) and s.is_number(b):
        raise TranslationError("`is` cannot compare numbers or booleans; use `==`")
    return a is b


def _require_booleans(function: Function) -> Function:
    def apply_operator(*operands: Any) -> Any:
        if any(type(operand) is int for operand in operands):
            raise TranslationError("the bitwise operators are supported only for booleans")
        return function(*operands)

    return apply_operator


OPERATORS: dict[type, Function] = {
    ast.Add: _define_operator(operator.add, s.add),
    ast.Sub: _define_operator(operator.sub, s.subtract),
    ast.Mult: _define_operator(operator.mul, s.multiply),
    ast.Div: _vectorize(s.divide),
    ast.FloorDiv: _define_operator(operator.floordiv, s.floor_divide),
    ast.Mod: _define_operator(operator.mod, s.modulo),
    ast.Pow: _define_operator(operator.pow, s.power),
    ast.MatMult: lambda a, b: np.asarray(a, object) @ np.asarray(b, object),
    ast.BitAnd: _define_operator(operator.and_, _require_booleans(s.logical_and)),
    ast.BitOr: _define_operator(operator.or_, _require_booleans(s.logical_or)),
    ast.Invert: _vectorize(_require_booleans(s.logical_not)),
    ast.USub: _vectorize(s.negate),
    ast.Not: s.logical_not,
    ast.Eq: _define_operator(operator.eq, s.equal),
    ast.NotEq: _define_operator(operator.ne, lambda a, b: s.logical_not(s.equal(a, b))),
    ast.Lt: _vectorize(s.less),
    ast.LtE: _vectorize(s.less_equal),
    ast.Gt: _vectorize(lambda a, b: s.less(b, a)),
    ast.GtE: _vectorize(lambda a, b: s.less_equal(b, a)),
    ast.Is: _is_identical,
    ast.IsNot: lambda a, b: not _is_identical(a, b),
    ast.In: _contains,
    ast.NotIn: lambda item, container: not _contains(item, container),
}


def _define_reduction(function: Function, *initial: Any) -> Function:
    """Return a reduction of one iterable or array, or of several numbers."""

    def reduce_values(*values: Any) -> Any:
        if len(values) == 1:
            values = tuple(values[0].flat if isinstance(values[0], np.ndarray) else list_items(values[0]))
        elif not all(map(s.is_number, values)):
            raise TranslationError("a reduction along an axis is not supported")
        return functools.reduce(function, values, *initial)

    return reduce_values


def _convert_array(values: Any, dtype: Any = float) -> Any:
    convert = {"b": s.to_bool, "i": s.truncate, "u": s.truncate}.get(np.dtype(dtype).kind)
    array = np.array(values, object)
    return _vectorize(convert)(array) if convert else array


def _create_range(*arguments: Any) -> Iteration:
    start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    return Iteration(s.negate(s.floor_divide(s.subtract(start, stop), step)), start=start, step=step)


def _interpolate(x: Any, breakpoints: Any, values: Any) -> Any:
    result = values[0]
    for (x0, x1), (y0, y1) in zip(itertools.pairwise(breakpoints), itertools.pairwise(values), strict=True):
        result = result + (y1 - y0) * s.clip(s.divide(x - x0, x1 - x0), 0.0, 1.0)
    return result


def _is_nan(value: Any) -> Any:
    return s.logical_not(s.equal(value, value))


_ELEMENTWISE_FUNCTIONS: dict[tuple[Any, ...], Function] = {
    (abs, np.abs): s.absolute,
    (math.sqrt, np.sqrt): s.sqrt,
    (math.exp, np.exp): s.exp,
    (math.sin, np.sin): s.sin,
    (math.cos, np.cos): s.cos,
    (math.asin, np.arcsin): s.asin,
    (math.atan2, np.arctan2): s.atan2,
    (math.hypot, np.hypot): s.hypot,
    (math.copysign, np.copysign): s.copysign,
    (math.floor, np.floor): s.floor,
    (math.isnan, np.isnan): _is_nan,
    (round, np.round): lambda value: s.round_half_even(value),  # without `ndigits`
    (float, np.float64): s.to_float,
    (int,): s.truncate,
    (np.minimum,): s.minimum,
    (np.maximum,): s.maximum,
    (np.clip, np.ndarray.clip): s.clip,
    (np.where,): s.select,
}
_OTHER_FUNCTIONS: dict[tuple[Any, ...], Function] = {
    (bool,): s.to_bool,
    (min,): _define_reduction(s.minimum),
    (max,): _define_reduction(s.maximum),
    (np.min, np.ndarray.min): lambda array: _define_reduction(s.minimum)(array),
    (np.max, np.ndarray.max): lambda array: _define_reduction(s.maximum)(array),
    (any, np.any, np.ndarray.any): lambda values: _define_reduction(s.logical_or, False)(values),
    (all, np.all, np.ndarray.all): lambda values: _define_reduction(s.logical_and, True)(values),
    (math.dist,): lambda a, b: s.hypot(*itertools.starmap(s.subtract, zip(a, b, strict=True))),
    (np.linalg.norm,): lambda vector: s.hypot(*vector),
    (np.interp,): _interpolate,
    (np.array, np.ndarray.astype): _convert_array,
    (np.copy, np.ndarray.copy): lambda array: np.array(array, object),
    (np.zeros, np.empty): lambda shape: np.full(shape, 0.0, object),
    (np.zeros_like,): lambda array: np.full(np.shape(array), 0.0, object),
    (np.concatenate,): lambda arrays, axis=0, dtype=float: _convert_array(np.concatenate(arrays, axis), dtype),
    (range,): _create_range,
    (enumerate,): lambda values, start=0: tuple(enumerate(list_items(values), start)),
    (zip,): lambda *values, strict=False: tuple(zip(*map(list_items, values), strict=strict)),
    (itertools.count,): lambda start=0, step=1: Iteration(math.inf, start=start, step=step),
    (itertools.cycle,): lambda values: Iteration(math.inf, tuple(list_items(values))),
    (itertools.repeat,): lambda value, times=math.inf: Iteration(times, (value,)),
}
# These only rearrange their arguments or apply arithmetic operators, so they accept symbolic scalars as they are.
_GENERIC_FUNCTIONS = (
    *(len, sum, dict, dict.get, dict.items, functools.partial, math.radians),
    *(np.arange, np.cross, np.cumsum, np.dot, np.hsplit, np.stack, np.ndarray.mean, np.ndarray.sum),
)
FUNCTIONS: dict[Any, Function] = {
    **{key: _vectorize(function) for keys, function in _ELEMENTWISE_FUNCTIONS.items() for key in keys},
    **{key: function for keys, function in _OTHER_FUNCTIONS.items() for key in keys},
    **{function: function for function in _GENERIC_FUNCTIONS},
}
"""By the function that each replaces. A method's key is its unbound form."""
