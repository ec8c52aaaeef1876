"""The interpreter's compound values: arrays and records of symbolic scalars, closures and iterables."""

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import BuiltinMethodType
from typing import Any, NamedTuple

import numpy as np

from . import scalars
from .scalars import Scalar, TranslationError

AMBIGUOUS = object()
"""The value of a variable whose type or identity depends on the observation. Reading it is an error."""


@dataclasses.dataclass(eq=False)
class Frame:
    """The variables of one function call. `parent` is the enclosing function's frame, or the module's namespace."""

    variables: dict[Any, Any]
    parent: "Frame | Mapping[str, Any]"


@dataclasses.dataclass(eq=False)
class Closure:
    definition: ast.FunctionDef | ast.Lambda
    signature: inspect.Signature
    parent: Frame | Mapping[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Only the interpreter can call it, but `functools.partial` requires a callable."""
        raise TranslationError("a nested function cannot be called by a library function")


@dataclasses.dataclass(eq=False)
class GeneratorCall:
    """A generator that has not started."""

    definition: ast.FunctionDef
    frame: Frame


class Iteration(NamedTuple):
    """An iterable of `length` items. It cycles through `items`, or counts from `start` if there are none."""

    length: Any
    items: tuple[Any, ...] = ()
    start: Any = 0
    step: Any = 1

    def get_item(self, index: Any) -> Any:
        if self.items:
            return load_item(self.items, scalars.modulo(index, len(self.items)))
        return scalars.add(self.start, scalars.multiply(index, self.step))


class Composite(NamedTuple):
    """A value's items. Two values of one type and one `key` differ only in those."""

    key: Any
    items: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]


def to_iteration(value: Any) -> Iteration:
    if isinstance(value, Iteration):
        return value
    if isinstance(value, GeneratorCall):
        raise TranslationError("a generator can only be the operand of `yield from`")
    items = tuple(value)
    return Iteration(len(items), items)


def list_items(value: Any) -> list[Any]:
    """Return the items of an iterable of constant length."""
    iteration = to_iteration(value)
    return [iteration.get_item(index) for index in range(iteration.length)]


def to_object_dtype(dtype: np.dtype) -> np.dtype:
    """Return `dtype` with the same fields and shapes, and objects as its elements."""
    if dtype.names:
        return np.dtype([(name, to_object_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names])
    return np.dtype(object)


def iterate_fields(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a view of each innermost field of a structured array, or a plain array itself."""
    if not array.dtype.names:
        yield array
    for name in array.dtype.names or ():
        yield from iterate_fields(array[name])


def is_record_view(array: Any) -> bool:
    """Return whether `array` is part of a structured array. Those outlive a call, unlike a function's own arrays."""
    return array is not None and (bool(array.dtype.names) or is_record_view(array.base))


def get_address(array: np.ndarray | np.void) -> tuple[Any, ...]:
    """Return a key that is equal for two views of the same elements."""
    return np.asarray(array).ctypes.data, array.shape, array.strides


def select_value(condition: Any, if_true: Any, if_false: Any) -> Any:
    """As `scalars.select`, for any values. The result is AMBIGUOUS if their structures differ."""
    if condition is True or if_true is if_false:
        return if_true
    if condition is False:
        return if_false
    if scalars.is_number(if_true) and scalars.is_number(if_false):
        return scalars.select(condition, if_true, if_false)
    if type(if_true) is not type(if_false):
        return AMBIGUOUS
    if isinstance(if_true, Closure) and if_true.parent is not if_false.parent:
        return AMBIGUOUS
    if (first := split_composite(if_true)) and (second := split_composite(if_false)) and first.key == second.key:
        items = [select_value(condition, *pair) for pair in zip(first.items, second.items, strict=True)]
        return AMBIGUOUS if any(item is AMBIGUOUS for item in items) else first.rebuild(items)
    if isinstance(if_true, str) and if_true == if_false:
        return if_true
    if isinstance(if_true, np.ndarray | np.void):
        if get_address(if_true) == get_address(if_false):
            return if_true
        if if_true.shape == if_false.shape and not is_record_view(if_true) and not is_record_view(if_false):
            merged = np.frompyfunc(scalars.select, 3, 1)(condition, if_true, if_false)
            merged.flags.writeable = False  # a write would not reach the array that it is a copy of
            return merged
    return AMBIGUOUS


def split_composite(value: Any) -> Composite | None:
    """Return the parts of an immutable value that may contain numbers, or None for any other value."""
    if isinstance(value, tuple | list):
        return Composite(len(value), value, getattr(value, "_make", type(value)))
    if isinstance(value, dict):
        return Composite(len(value), list(value.items()), dict)
    if isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
        return Composite(None, parts, lambda items: functools.partial(items[0], *items[1], **items[2]))
    if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, np.ndarray):
        return Composite(value.__name__, [value.__self__], lambda items: getattr(items[0], value.__name__))
    if isinstance(value, Closure):
        parameters = value.signature.parameters.values()

        def replace_defaults(defaults: list[Any]) -> Closure:
            replaced = [each.replace(default=default) for each, default in zip(parameters, defaults, strict=True)]
            return Closure(value.definition, inspect.Signature(replaced), value.parent)

        return Composite(value.definition, [each.default for each in parameters], replace_defaults)
    return None


def load_item(container: Any, index: Any) -> Any:
    """Return `container[index]`. The first index may be symbolic."""
    first_index, *other_indices = index if isinstance(index, tuple) else (index,)
    if not isinstance(first_index, Scalar):
        return container[index]
    items = [load_item(item, tuple(other_indices)) if other_indices else item for item in container]
    result, first_index = items[0], scalars.modulo(first_index, len(items))
    for item_index, item in enumerate(items[1:], 1):
        result = select_value(scalars.equal(first_index, item_index), item, result)
    return result


def store_item(container: Any, index: Any, value: Any, mask: Any) -> None:
    """Set `container[index]` in the environments where `mask` holds. The first index may be symbolic."""
    if not (isinstance(container, np.ndarray | np.void) and container.dtype.hasobject):
        raise TranslationError(f"only a local array or a record can be modified, not this {type(container).__name__}")
    first_index, *other_indices = index if isinstance(index, tuple) else (index,)
    if isinstance(first_index, Scalar):
        row_count = len(np.asarray(container))
        first_index = scalars.modulo(first_index, row_count)
        for row in range(row_count):
            is_selected = scalars.logical_and(mask, scalars.equal(first_index, row))
            store_item(container, (row, *other_indices), value, is_selected)
    elif isinstance(previous := container[index], np.ndarray):
        previous[...] = np.frompyfunc(scalars.select, 3, 1)(mask, np.asarray(value, object), previous)
    else:
        container[index] = scalars.select(mask, value, previous)
