"""Finds the syntax tree of a Python function."""

import ast
import builtins
import inspect
from collections import ChainMap
from functools import cache
from types import CodeType, FunctionType

from .scalars import TranslationError
from .values import Closure


def load_closure(function: FunctionType) -> Closure:
    """Return `function` as the interpreter represents it."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    namespace = ChainMap({name: cell.cell_contents for name, cell in cells}, function.__globals__, vars(builtins))
    return Closure(_find_definition(function.__code__), inspect.signature(function, follow_wrapped=False), namespace)


@cache
def is_generator(node: ast.AST) -> bool:
    """Return whether `node` contains a `yield` outside the functions that are nested in it."""
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef | ast.Lambda)]
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(is_generator, children))


@cache
def _parse_module(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _find_definition(code: CodeType) -> ast.FunctionDef | ast.Lambda:
    try:
        lines, _ = inspect.findsource(code)
    except OSError:
        raise TranslationError(f"the source of {code.co_name} is not available") from None
    definitions = [
        node
        for node in _parse_module("".join(lines))
        if getattr(node, "name", "<lambda>") == code.co_name
        and (getattr(node, "decorator_list", None) or [node])[0].lineno == code.co_firstlineno
    ]
    if len(definitions) != 1:
        raise TranslationError(f"line {code.co_firstlineno} of {code.co_filename} must define exactly one function")
    return definitions[0]
