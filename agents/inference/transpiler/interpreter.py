"""Executes Python functions on symbolic scalars.

Both branches of a symbolic condition are executed, each under a mask of the environments that take it. Stores into
arrays are masked, and variables are merged where the branches join. Calls are inlined, and loops are unrolled.
"""

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from . import scalars
from .intrinsics import FUNCTIONS, OPERATORS
from .scalars import TranslationError
from .source import is_generator, load_closure
from .values import (
    AMBIGUOUS,
    Closure,
    Frame,
    GeneratorCall,
    list_items,
    load_item,
    select_value,
    store_item,
    to_iteration,
)

MAX_ITERATIONS = 200
RESULT = "<result>"
TRANSLATION_ERRORS = (TranslationError, TypeError, ValueError, LookupError, AttributeError, RecursionError)
"""The built-in ones come from unsupported arguments of an intrinsic, and from recursion under a symbolic condition."""


class Branch(NamedTuple):
    """One path through the current function: the environments that take it, and their variables."""

    mask: Any
    variables: dict[Any, Any]


@dataclasses.dataclass
class Jumps:
    """The branches that wait for the end of the current function, loop and iteration."""

    returns: list[Branch]
    breaks: list[Branch] = dataclasses.field(default_factory=list)
    continues: list[Branch] = dataclasses.field(default_factory=list)


class Interpreter:
    """`overrides` maps functions to replacements, which are called with symbolic arguments."""

    def __init__(self, overrides: Mapping[Any, Callable[..., Any]]) -> None:
        self.mask: Any = True
        self.frame = Frame({}, {})
        self._jumps = Jumps([])
        self._functions = {**FUNCTIONS, np.ndarray.fill: self._fill_array, **overrides}
        self._load_closure = functools.cache(load_closure)

    def call_function(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, functools.partial):
            return self.call_function(function.func, *function.args, *args, **function.keywords | kwargs)
        if isinstance(function, MethodType):
            return self.call_function(function.__func__, function.__self__, *args, **kwargs)
        if isinstance(function, BuiltinMethodType) and isinstance(owner := function.__self__, np.ndarray | dict):
            return self.call_function(getattr(type(owner), function.__name__), owner, *args, **kwargs)
        if function in self._functions:
            return self._functions[function](*args, **kwargs)
        function = getattr(function, "py_func", function)  # a Numba dispatcher
        if isinstance(function, FunctionType):
            function = self._load_closure(function)
        if not isinstance(function, Closure):
            raise TranslationError(f"{getattr(function, '__qualname__', function)} is not supported")
        arguments = function.signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        definition, frame = function.definition, Frame(dict(arguments.arguments), function.parent)
        if isinstance(definition, ast.Lambda):
            return self.execute_function([ast.copy_location(ast.Return(definition.body), definition)], frame)
        if is_generator(definition):
            return GeneratorCall(definition, frame)
        mask, result = self.mask, self.execute_function(definition.body, frame)
        self.mask = mask  # the same condition, in its simplest form
        return result

    def execute_function(self, body: Sequence[ast.stmt], frame: Frame) -> Any:
        caller = self.frame, self._jumps
        self.frame, self._jumps = frame, Jumps([])
        frame.variables[RESULT] = None
        self._execute_block(body)
        self._merge_branches(self._jumps.returns)
        self.frame, self._jumps = caller
        return frame.variables[RESULT]

    def execute_yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        raise TranslationError("only a script can yield")

    def execute_for_loop(self, node: ast.AST, iterable: Any, execute_body: Callable[[Any], None]) -> None:
        """The iterator is a variable with `node` as its name, so that it is merged and saved like the others."""

        def has_next() -> Any:
            iteration, index = self._load_variable(node)
            return scalars.less(index, iteration.length)

        def execute_iteration() -> None:
            iteration, index = self._load_variable(node)
            self.frame.variables[node] = iteration, index + 1
            execute_body(iteration.get_item(index))

        self.frame.variables[node] = to_iteration(iterable), 0
        self._execute_loop(has_next, execute_iteration)
        self.frame.variables.pop(node, None)

    def _execute_loop(self, evaluate_condition: Callable[[], Any], execute_body: Callable[[], None]) -> None:
        outer_jumps = self._jumps
        self._jumps = jumps = Jumps(outer_jumps.returns)
        for _ in range(MAX_ITERATIONS + 1):
            jumps.breaks.append(self._split_branch(evaluate_condition()))
            if self.mask is not False:
                execute_body()
            self._merge_branches(jumps.continues)
            if self.mask is False:
                break
        else:
            raise TranslationError(f"a loop must yield in each iteration, or end within {MAX_ITERATIONS} iterations")
        self._merge_branches(jumps.breaks)
        self._jumps = outer_jumps

    def _split_branch(self, condition: Any) -> Branch:
        """Continue where `condition` holds, and return the branch where it does not."""
        condition = scalars.to_bool(condition)
        other = Branch(scalars.logical_and(self.mask, scalars.logical_not(condition)), dict(self.frame.variables))
        self.mask = scalars.logical_and(self.mask, condition)
        return other

    def _merge_branches(self, branches: list[Branch]) -> None:
        """Move all of `branches` into the current one."""
        while branches:
            mask, variables = branches.pop()
            if self.mask is False:
                self.frame.variables = variables
            elif mask is not False:
                for name, value in variables.items():
                    self.frame.variables[name] = select_value(mask, value, self.frame.variables.get(name, value))
            self.mask = scalars.logical_or(mask, self.mask)

    def _execute_conditional(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Call each function under its mask, and return their merged results."""
        condition = scalars.to_bool(condition)
        if isinstance(condition, bool):
            return if_true() if condition else if_false()
        false_branch = self._split_branch(condition)
        true_result, true_branch = if_true(), Branch(self.mask, self.frame.variables)
        self.mask, self.frame.variables = false_branch
        false_result = if_false()
        self._merge_branches([true_branch])
        return select_value(condition, true_result, false_result)

    def _execute_block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if self.mask is False:
                return
            try:
                self._execute_statement(statement)
            except TRANSLATION_ERRORS as error:
                first_line = ast.unparse(statement).splitlines()[0]
                error.add_note(f"line {statement.lineno}: {first_line}")
                raise

    def _execute_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Yield() | ast.YieldFrom() as value):
                self.execute_yield(value)
            case ast.Expr(value):
                self.evaluate_expression(value)
            case ast.Assign(targets, value):
                result = self.evaluate_expression(value)
                for target in targets:
                    self._assign_value(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign_value(target, self.evaluate_expression(value))
            case ast.AugAssign(target, operator, value):
                previous = self.evaluate_expression(target)
                result = OPERATORS[type(operator)](previous, self.evaluate_expression(value))
                if isinstance(previous, np.ndarray | list | dict):
                    store_item(previous, ..., result, self.mask)
                else:
                    self._assign_value(target, result)
            case ast.If(test, body, orelse):
                blocks = (functools.partial(self._execute_block, block) for block in (body, orelse))
                self._execute_conditional(self.evaluate_expression(test), *blocks)
            case ast.While(test, body, []):
                self._execute_loop(lambda: self.evaluate_expression(test), lambda: self._execute_block(body))
            case ast.For(target, iterable, body, []):

                def execute_body(item: Any) -> None:
                    self._assign_value(target, item)
                    self._execute_block(body)

                self.execute_for_loop(node, self.evaluate_expression(iterable), execute_body)
            case ast.Return(value):
                result = None if value is None else self.evaluate_expression(value)
                self.frame.variables[RESULT] = result
                self._jumps.returns.append(self._split_branch(False))
            case ast.Break():
                self._jumps.breaks.append(self._split_branch(False))
            case ast.Continue():
                self._jumps.continues.append(self._split_branch(False))
            case ast.FunctionDef(name, decorator_list=[]):
                self.frame.variables[name] = self._create_closure(node)
            case ast.Pass():
                pass
            case _:
                raise TranslationError(f"this form of the statement {type(node).__name__} is not supported")

    def _assign_value(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.frame.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                for item_target, item in zip(targets, list_items(value), strict=True):
                    self._assign_value(item_target, item)
            case ast.Subscript(container, index):
                store_item(self.evaluate_expression(container), self.evaluate_expression(index), value, self.mask)
            case ast.Attribute(owner_node, name):
                owner = self.evaluate_expression(owner_node)
                if self.mask is True and not isinstance(owner, np.void):
                    setattr(owner, name, value)
                else:
                    store_item(owner, name, value, self.mask)
            case _:
                raise TranslationError(f"assignment to {ast.unparse(target)} is not supported")

    def evaluate_expression(self, node: ast.expr) -> Any:
        if (value := self._evaluate_node(node)) is AMBIGUOUS:
            raise TranslationError(f"the type or the identity of {ast.unparse(node)} depends on the observation")
        return scalars.assume_condition(self.mask, value)

    def _evaluate_node(self, node: ast.expr) -> Any:
        evaluate = self.evaluate_expression
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._load_variable(name)
            case ast.Attribute(owner, name):
                return self._load_attribute(evaluate(owner), name)
            case ast.Subscript(container, index):
                return load_item(evaluate(container), evaluate(index))
            case ast.Slice(lower, upper, step):
                return slice(*(bound and evaluate(bound) for bound in (lower, upper, step)))
            case ast.BinOp(left, operator, right):
                return OPERATORS[type(operator)](evaluate(left), evaluate(right))
            case ast.UnaryOp(unary_operator, operand):
                return OPERATORS[type(unary_operator)](evaluate(operand))
            case ast.Compare(left, comparisons, comparators):
                operands = self._evaluate_items([left, *comparators])
                results = [OPERATORS[type(each)](*operands[i : i + 2]) for i, each in enumerate(comparisons)]
                return functools.reduce(scalars.logical_and, results)
            case ast.BoolOp(boolean_operator, [first, *others]):
                value, rest = evaluate(first), ast.BoolOp(boolean_operator, others) if others[1:] else others[0]
                if isinstance(boolean_operator, ast.And):
                    return self._execute_conditional(value, lambda: evaluate(rest), lambda: value)
                return self._execute_conditional(value, lambda: value, lambda: evaluate(rest))
            case ast.IfExp(test, body, orelse):
                return self._execute_conditional(evaluate(test), lambda: evaluate(body), lambda: evaluate(orelse))
            case ast.Call(function, args, keywords) if all(each.arg for each in keywords):
                callee, arguments = evaluate(function), self._evaluate_items(args)
                return self.call_function(callee, *arguments, **{str(k.arg): evaluate(k.value) for k in keywords})
            case ast.NamedExpr(target, value_node):
                self._assign_value(target, value := evaluate(value_node))
                return value
            case ast.Lambda():
                return self._create_closure(node)
            case ast.Tuple(items):
                return tuple(self._evaluate_items(items))
            case ast.List(items):
                return self._evaluate_items(items)
            case ast.Dict(keys, items) if all(keys):
                return {evaluate(key): evaluate(item) for key, item in zip(keys, items, strict=True) if key}
            case ast.ListComp(item, [clause]) | ast.GeneratorExp(item, [clause]):
                return [evaluate(item) for _ in self._iterate_comprehension(clause)]
            case ast.DictComp(key, item, [clause]):
                return {evaluate(key): evaluate(item) for _ in self._iterate_comprehension(clause)}
        raise TranslationError(f"the expression {ast.unparse(node)} is not supported")

    def _evaluate_items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += list_items(self.evaluate_expression(node.value))
            else:
                items.append(self.evaluate_expression(node))
        return items

    def _iterate_comprehension(self, clause: ast.comprehension) -> Iterator[None]:
        items, outer_frame = list_items(self.evaluate_expression(clause.iter)), self.frame
        self.frame = Frame({}, outer_frame)
        for item in items:
            self._assign_value(clause.target, item)
            if all(map(self.evaluate_expression, clause.ifs)):
                yield
        self.frame = outer_frame

    def _load_variable(self, name: Any) -> Any:
        scope: Any = self.frame
        while isinstance(scope, Frame):
            if name in scope.variables:
                return scope.variables[name]
            scope = scope.parent
        if name not in scope:
            raise TranslationError(f"the variable {name!r} may be read before it is assigned")
        return scope[name]

    def _load_attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, np.void):
            return owner[name]
        if isinstance(descriptor := getattr(type(owner), name, None), property):
            return self.call_function(descriptor.fget, owner)
        return getattr(owner, name)

    def _create_closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        arguments, parameter = node.args, inspect.Parameter
        if arguments.posonlyargs or arguments.kwonlyargs or arguments.vararg or arguments.kwarg:
            raise TranslationError("a nested function can have only positional-or-keyword parameters")
        defaults = [parameter.empty] * (len(arguments.args) - len(arguments.defaults))
        parameters = [
            parameter(each.arg, parameter.POSITIONAL_OR_KEYWORD, default=default)
            for each, default in zip(arguments.args, defaults + self._evaluate_items(arguments.defaults), strict=True)
        ]
        return Closure(node, inspect.Signature(parameters), self.frame)

    def _fill_array(self, array: np.ndarray, value: Any) -> None:
        store_item(array, ..., value, self.mask)
