"""Scratch arrays on the calling function's stack, for compiled code. A GPU kernel has no heap."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array


def define_stack_allocator(*shape: int) -> Callable[[], np.ndarray]:
    """Return a function that allocates an uninitialized float64 array of `shape`.

    In compiled code, the array lasts until the function that allocates it returns, so it must not be returned.
    """

    def allocate() -> np.ndarray:
        return np.empty(shape)

    array_type = types.Array(types.float64, len(shape), "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        extents, strides = (
            [context.get_constant(types.intp, each) for each in values] for values in (shape, allocate().strides)
        )
        data = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=math.prod(shape))
        populate_array(array, data, extents, strides, allocate().itemsize, meminfo=None)
        return array._getvalue()

    type_callable(allocate)(lambda context: lambda: array_type)
    lower_builtin(allocate)(generate_code)
    return allocate
