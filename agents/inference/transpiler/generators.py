"""Translates a generator into a state machine, which advances it by one `yield` in each run of the graph.

The state holds the index of the `yield` at which each environment is suspended, and the variables at that point.
A variable is assumed to be constant there until a second path arrives with another value; the translation then repeats.
"""

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import scalars
from .interpreter import Interpreter
from .scalars import Scalar, StateVariable, TranslationError
from .values import AMBIGUOUS, Closure, Frame, GeneratorCall, get_address, is_record_view, split_composite

FINISHED = -1
NOT_STARTED = 0
STARTED = 1
FIRST_YIELD_INDEX = 2


class Snapshot(NamedTuple):
    """A variable's value, split into its numbers and a description of everything else."""

    structure: list[Any]
    numbers: list[Any]


class YieldPoint(NamedTuple):
    yield_index: int
    snapshots: dict[Any, Snapshot]


def advance_generator(function: Any, argument: Any, records: Sequence[np.ndarray], should_restart: Any) -> Any:
    """Translate one `next` of the generator `function(argument)`, and return the condition under which it restarted.

    Args:
        function: A generator function.
        argument: Its argument.
        records: The arrays that it may modify.
        should_restart: Where this holds, or the state is zero, the generator is recreated and does not advance.
    """
    varying_numbers: set[Any] = set()
    ambiguous_variables: set[Any] = set()
    initial_records = [array.copy() for array in records]
    while True:
        previous_count = len(varying_numbers) + len(ambiguous_variables)
        interpreter = _GeneratorInterpreter(varying_numbers, ambiguous_variables)
        is_restarted = interpreter.advance_generator(function, argument, should_restart)
        if len(varying_numbers) + len(ambiguous_variables) == previous_count:
            return is_restarted
        for array, initial_array in zip(records, initial_records, strict=True):
            array[...] = initial_array


class _GeneratorInterpreter(Interpreter):
    """It adds to both sets whatever differs between two visits of one `yield`: in value, or in structure."""

    def __init__(self, varying_numbers: set[Any], ambiguous_variables: set[Any]) -> None:
        super().__init__({})
        self._varying_numbers = varying_numbers
        self._ambiguous_variables = ambiguous_variables
        self._yield_points: dict[Any, YieldPoint] = {}
        self._saved_numbers: dict[Any, StateVariable] = defaultdict(StateVariable)
        self._program_counter = StateVariable()
        self._resume_index: Any = FINISHED
        self._call_path: list[ast.AST] = []
        self._call_frames: list[Frame] = []

    def advance_generator(self, function: Any, argument: Any, should_restart: Any) -> Any:
        counter = self._program_counter
        is_restarted = scalars.logical_or(should_restart, scalars.equal(counter, NOT_STARTED))
        counter.next_value = scalars.select(is_restarted, STARTED, FINISHED)
        self._resume_index = scalars.select(is_restarted, NOT_STARTED, counter)
        self.mask = scalars.equal(self._resume_index, STARTED)
        if not isinstance(generator := self.call_function(function, argument), GeneratorCall):
            raise TranslationError("a script must return a generator")
        self._delegate(generator.definition, generator)
        return is_restarted

    def execute_yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        value = node.value and self.evaluate_expression(node.value)
        if isinstance(node, ast.Yield):
            self._suspend(node)
        else:
            self._delegate(node, value)

    def _delegate(self, node: ast.AST, iterable: Any) -> None:
        if not isinstance(iterable, GeneratorCall):
            self.execute_for_loop(node, iterable, lambda _: self._suspend(node))
            return
        if iterable.definition in self._call_path:
            raise TranslationError(f"the generator {iterable.definition.name} is recursive")
        self._call_path += [node, iterable.definition]
        self._call_frames.append(iterable.frame)
        self.execute_function(iterable.definition.body, iterable.frame)
        del self._call_path[-2:], self._call_frames[-1]

    def _suspend(self, node: ast.AST) -> None:
        """Save the variables. Only the first visit of a `yield` continues, with the environments that resume there."""
        path = (*self._call_path, node)
        snapshots = {
            (depth, name): self._take_snapshot(value)
            for depth, frame in enumerate(self._call_frames)
            for name, value in frame.variables.items()
        }
        is_first_visit = path not in self._yield_points
        point = self._yield_points.setdefault(path, YieldPoint(FIRST_YIELD_INDEX + len(self._yield_points), snapshots))
        counter = self._program_counter
        counter.next_value = scalars.select(self.mask, point.yield_index, counter.next_value)
        for variable in snapshots | point.snapshots:
            self._save_variable(path, variable, point.snapshots.get(variable), snapshots.get(variable))
        if not is_first_visit:
            self.mask = False
            return
        self.mask = scalars.equal(self._resume_index, point.yield_index)
        for variable in snapshots:
            self._restore_variable(path, variable)
        for variable_path, (depth, name) in self._ambiguous_variables:
            if variable_path == path:
                self._call_frames[depth].variables[name] = AMBIGUOUS

    def _save_variable(self, path: Any, variable: Any, first: Snapshot | None, current: Snapshot | None) -> None:
        if not (first and current and first.structure == current.structure and AMBIGUOUS not in first.structure):
            self._ambiguous_variables.add((path, variable))
            return
        for index, (first_number, number) in enumerate(zip(first.numbers, current.numbers, strict=True)):
            if isinstance(number, Scalar) or not scalars.is_same_number(first_number, number):
                self._varying_numbers.add((path, variable, index))
            if (path, variable, index) in self._varying_numbers:
                saved = self._saved_numbers[variable, index]
                saved.next_value = scalars.select(self.mask, number, saved.next_value)

    def _restore_variable(self, path: Any, variable: Any) -> None:
        depth, name = variable
        variables, indices = self._call_frames[depth].variables, itertools.count()

        def restore_number(number: Any) -> Any:
            if (path, variable, index := next(indices)) not in self._varying_numbers:
                return number
            return scalars.select(self.mask, self._saved_numbers[variable, index], number)

        variables[name] = self._map_numbers(variables[name], restore_number, [])

    def _take_snapshot(self, value: Any) -> Snapshot:
        snapshot = Snapshot([], [])

        def record_number(number: Any) -> Any:
            snapshot.numbers.append(number)
            return number

        self._map_numbers(value, record_number, snapshot.structure)
        return snapshot

    def _map_numbers(self, value: Any, function: Callable[[Any], Any], structure: list[Any]) -> Any:
        """Return `value` with `function` applied to its numbers, and append its other parts to `structure`."""
        if scalars.is_number(value):
            structure.append(Scalar)
            return function(value)
        structure.append(type(value))
        has_own_frame = isinstance(value, Closure | GeneratorCall)
        if has_own_frame and getattr(value, "parent", None) not in self._call_frames:
            structure.append(AMBIGUOUS)  # the variables of that frame are not saved
        elif composite := split_composite(value):
            structure.append(composite.key)
            return composite.rebuild([self._map_numbers(item, function, structure) for item in composite.items])
        elif isinstance(value, np.ndarray | np.void) and is_record_view(value):
            structure.append(get_address(value))
        elif isinstance(value, np.ndarray):
            structure.append(value.shape)
            numbers = np.frompyfunc(function, 1, 1)(value)
            if not (value.dtype.hasobject and value.flags.writeable):
                numbers.flags.writeable = False
                return numbers
            value[...] = numbers  # in place, for its aliases
        else:
            structure.append(value)
        return value
