"""The decorators and the type names that every Numba function shares."""

import contextlib
import gc
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from graphlib import TopologicalSorter
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.errors import NumbaExperimentalFeatureWarning
from numba.core.registry import CPUDispatcher

from .kernel_cache import enable_disk_cache

Record = Any
"""One row of a structured array; its fields are attributes."""
Records = Any
"""A structured array, usually with one row per environment."""
Feature = bool | None
"""An argument that is True or None. Numba does not compile a branch on `feature is not None` that None skips."""

# Without Numba's runtime, `_nrt`, a function neither allocates nor returns an array, and counts no references.
COMPILER_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
OPTIMIZATION_LEVEL = 2  # 3 takes longer to compile, and the kernels are no faster


@cache
def intern_dtype(dtype: np.dtype) -> np.dtype:
    """Return the first equal dtype. At each call, Numba compares any other object with that one field by field."""
    return dtype


class UnoptimizedLibrary(JITCodeLibrary):
    """Takes each function's LLVM IR as it is. Numba would optimize it on arrival."""

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._final_module.link_in(module)


class IntermediateLibrary(UnoptimizedLibrary):
    """Holds a function's LLVM IR, for an `EntryPointLibrary` to link, optimize and turn into machine code.

    Numba would also do all three for the function itself, and so once more at each level of calls.
    """

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def finalize(self) -> None:
        self._finalized = True


class EntryPointLibrary(UnoptimizedLibrary):
    """Links all direct and indirect callees, and optimizes the result in one pass."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        callees, pending = {}, [self]
        while pending:
            library = pending.pop()
            contains_callees = library is not self and not isinstance(library, IntermediateLibrary)
            callees[library] = [] if contains_callees else library._linking_libraries
            pending += (each for each in callees[library] if each not in callees)
        callees_first = [each for each in TopologicalSorter(callees).static_order() if each is not self]
        self._linking_libraries = callees_first[::-1]  # LLVM drops a linked function that nothing refers to yet
        super().finalize()

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager(opt=OPTIMIZATION_LEVEL)
        pass_manager.run(self._final_module, pass_builder)


class CustomLibraryCompiler(Compiler):
    """Compiles into a new instance of `library_class`."""

    library_class: type[UnoptimizedLibrary]

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *args: Any) -> None:
        library = self.library_class(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *args)


class IntermediateCompiler(CustomLibraryCompiler):
    library_class = IntermediateLibrary


class EntryPointCompiler(CustomLibraryCompiler):
    library_class = EntryPointLibrary


class EntryPoint(CPUDispatcher):
    """The function as Python calls it. Compiled code calls a second dispatcher, which only produces IR."""

    @cached_property
    def _numba_type_(self) -> Any:
        decorator = numba.njit(no_cpython_wrapper=True, pipeline_class=IntermediateCompiler, **COMPILER_OPTIONS)
        self._callee = decorator(self.py_func)  # its type holds a weak reference
        return self._callee._numba_type_

    def compile(self, signature: Any) -> Any:
        """Compile with the garbage collector paused. Its scans of the compiler's many objects find little.

        Numba warns whenever it ranks the overload of a record that another extends, though the exact overload wins.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore", category=NumbaExperimentalFeatureWarning))
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            return super().compile(signature)


def _compile(function: Callable[..., Any], nogil: bool) -> Any:
    dispatcher = numba.njit(nogil=nogil, pipeline_class=EntryPointCompiler, **COMPILER_OPTIONS)(function)
    dispatcher.__class__ = EntryPoint
    enable_disk_cache(dispatcher)
    return dispatcher


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and cache the result on disk."""
    return _compile(function, nogil=False)


def compiled_for_threads[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, and the function releases the GIL."""
    return _compile(function, nogil=True)
