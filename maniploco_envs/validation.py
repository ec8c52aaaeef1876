"""Validates user input. Each error is one line that names the keyword, its value and the valid values.

A table of options is a `validated_dataclass`, whose fields pydantic checks against their annotations:

    @validation.validated_dataclass
    class Options:
        mode: Literal["fast", "exact"] = "fast"
        fraction: Annotated[float, Bounds(0, 1)] = 0.5
        robot: Annotated[str, Check(validation.check_choice, ROBOTS)] = "go1"

The `check_*` functions validate single arguments. Only `validated_dataclass` imports pydantic, which takes 0.2 s.
"""

import ast
import dataclasses
import difflib
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Annotated, Any, Literal, dataclass_transform, get_args

Engine = Literal["pybullet", "mujoco", "warp"]
ENGINES: tuple[str, ...] = get_args(Engine)
CPU_ENGINES = ("pybullet", "mujoco")
KEYWORDS_WITH_PRESETS = ("commands", "dynamics", "gains")
"""Each takes a preset's name, or a table that overrides entries of its key `preset`."""
EXPECTATION_BY_ERROR_TYPE = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a finite number",
    "finite_number": "a finite number",
    "string_type": "a string",
    "callable_type": "a function",
    "dict_type": "a table of keys and values",
    "list_type": "a list",
    "sequence_str": "a list",
}
"""Completes "must be ..." for pydantic's error types."""


class UsageError(ValueError):
    """The input is invalid, and the message says how to correct it. A command prints it without a traceback."""


def get_cpu_engine(engine: str) -> str:
    """Return the CPU engine that simulates the same model as `engine`."""
    return "mujoco" if engine == "warp" else engine


def check_choice(label: str, value: Any, valid: Collection[Any]) -> Any:
    """Return `value` if it is in `valid`. Otherwise raise UsageError, naming `label` and the closest match."""
    if not any(value == option for option in valid):
        names = sorted(map(str, valid))
        nearest = difflib.get_close_matches(str(value), names, n=1)
        hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
        raise UsageError(f"unknown {label} {value!r}{hint}; valid: {', '.join(names)}")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}")
    return value


def _is_finite(value: Any) -> bool:
    return abs(value) < 1e300  # unlike math.isfinite, this takes an integer of any size


def check_table(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a table of keys and values, not {value!r}")
    return value


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and _is_finite(value)):
        raise UsageError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        raise UsageError(f"{name} must be {Bounds(low, high)}, not {value!r}")
    return float(value)


def check_integer(name: str, value: Any, low: float, high: float = math.inf) -> int:
    if not isinstance(value, Integral):
        raise UsageError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, low, high)
    return int(value)


def check_interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    """Return (start, stop) for a number or a [start, stop] range, both within `low` and `high`."""
    endpoints = value if isinstance(value, list | tuple) else (value, value)
    if len(endpoints) != 2:
        raise UsageError(f"{name} must be a number or a [low, high] range, not {value!r}")
    start, stop = (check_number(name, end, low, high) for end in endpoints)
    if start > stop:
        raise UsageError(f"{name} has a reversed range: {value!r} must be [low, high]")
    return start, stop


def resolve_preset(name: str, value: Any, presets: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the preset that `value` names, or apply a dict's overrides to its "preset" (by default, the first)."""
    overrides = dict(value) if isinstance(value, Mapping) else {"preset": value}
    base = presets[check_choice(name, overrides.pop("preset", next(iter(presets))), presets)]
    for key in overrides:
        check_choice(f"{name} key", key, base)
    return {**base, **overrides}


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the entries of `overrides`. Nested tables are merged too."""
    merged = dict(base)
    for key, value in overrides.items():
        previous = base.get(key)
        if key in KEYWORDS_WITH_PRESETS and isinstance(previous, str):
            previous = {"preset": previous}
        are_tables = isinstance(value, Mapping) and isinstance(previous, Mapping)
        if key == "terrain" and are_tables:  # another type has other parameters
            are_tables = value.get("type", previous.get("type")) == previous.get("type")  # type: ignore[union-attr]
        merged[key] = merge_tables(previous, value) if are_tables else value  # type: ignore[arg-type]
    return merged


def check_arguments(label: str, names: Iterable[str], kind: type, method: str = "__init__") -> None:
    """Raise UsageError for any of `names` that is not an optional parameter of `method` in `kind` or its bases."""
    methods = [vars(item)[method] for item in kind.__mro__ if method in vars(item)]
    parameters = [parameter for item in methods for parameter in inspect.signature(item).parameters.values()]
    valid = {item.name for item in parameters if item.default is not item.empty and item.name[0] != "_"}
    for name in names:
        check_choice(label, name, valid)


def get_field_names(settings: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(settings) if field.init]


def build_dataclass[Settings](settings: type[Settings], values: Mapping[str, Any], label: str = "keyword") -> Settings:
    """Build the dataclass `settings` from `values`. Raise UsageError for an unknown key."""
    for key in values:
        check_choice(label, key, get_field_names(settings))
    # `dataclasses.dataclass` gives a subclass a constructor that validates nothing, so its validated base checks first.
    base: Any = next((each for each in settings.__mro__ if "__pydantic_validator__" in vars(each)), settings)
    if base is not settings:
        own_fields: Any = vars(settings).get("__dataclass_fields__", {})
        inherited = [field.name for field in dataclasses.fields(base) if own_fields.get(field.name, field) is field]
        base(**{key: value for key, value in values.items() if key in inherited})
    return settings(**values)


def replace_fields[Settings](settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """As `dataclasses.replace`, with the validation of `build_dataclass`."""
    values = {name: getattr(settings, name) for name in get_field_names(settings)}
    return build_dataclass(type(settings), values | dict(changes))


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Annotates an int or a float with its inclusive limits."""

    low: float
    high: float = math.inf

    def __str__(self) -> str:
        low, high = self.low, self.high
        return f"at least {low:.10g}" if high == math.inf else f"between {low:.10g} and {high:.10g}"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        schema = handler(source)
        bounded = schema | {"ge": self.low} | ({} if self.high == math.inf else {"le": self.high})
        return core_schema.chain_schema(
            [schema, core_schema.custom_error_schema(bounded, "bounds", custom_error_message=str(self))]
        )


Count = Annotated[int, Bounds(1)]
Fraction = Annotated[float, Bounds(0, 1)]
NonNegative = Annotated[float, Bounds(0)]


class Check:
    """Annotates a field whose only validation is `function(field_name, value, *args)`. The value is not converted."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._function = function
        self._args = args

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.with_info_plain_validator_function(self._validate)

    def _validate(self, value: Any, info: Any) -> Any:
        self._function(info.field_name, value, *self._args)
        return value


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def validated_dataclass[Options](cls: type[Options]) -> type[Options]:
    """Make `cls` a frozen pydantic dataclass whose constructor raises UsageError.

    Types are strict: a string is never parsed as a number, and a number is never read as a flag.
    """
    import pydantic.dataclasses

    config = pydantic.ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    validated: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=config)
    initialize = validated.__init__
    positional_names = [field.name for field in dataclasses.fields(validated) if not field.kw_only]

    @functools.wraps(initialize)
    def initialize_or_explain(self: Any, /, *args: Any, **kwargs: Any) -> None:
        for key, value in kwargs.items():
            check_choice("keyword", key, self.__dataclass_fields__)
            if isinstance(value, Integral) and not isinstance(value, int):  # NumPy's integers
                kwargs[key] = int(value)
        try:
            return initialize(self, *args, **kwargs)
        except pydantic.ValidationError as error:
            errors: list[Any] = error.errors()
        _raise_first_error(errors, dict(zip(positional_names, args, strict=False)) | kwargs)

    validated.__init__ = initialize_or_explain
    return validated


def _locate_error(error: Mapping[str, Any], values: Mapping[str, Any]) -> list[str | int]:
    """Return the keys and indices from `values` to the invalid value, without pydantic's labels of union members."""
    first, *rest = error["loc"] or ("",)
    path = [list(values)[first] if isinstance(first, int) and first < len(values) else first]
    value = values.get(path[0])
    for key in rest:
        if key in value if isinstance(value, Mapping) else isinstance(key, int) and isinstance(value, list | tuple):
            path.append(key)
            value = value[key]  # type: ignore[index]
    return path


def _raise_first_error(errors: list[Any], values: Mapping[str, Any]) -> None:
    """Raise for the first invalid field. Of a union's errors, those that reach deepest into the value are reported."""
    paths = [_locate_error(error, values) for error in errors]
    path = max((each for each in paths if each[0] == paths[0][0]), key=len)
    errors = [error for error, each in zip(errors, paths, strict=True) if each == path]
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
    value, expectations = errors[0]["input"], []
    for error in errors:
        match error["type"]:
            case "value_error":  # from a Check or from `__post_init__`
                raise error["ctx"]["error"]
            case "missing":
                raise UsageError(f"{name} is required")
            case "literal_error" if len(errors) == 1 or isinstance(value, str):
                valid = ast.literal_eval(f"[{', '.join(error['ctx']['expected'].rsplit(' or ', 1))}]")
                check_choice(name, value, valid)
            case "bounds":
                raise UsageError(f"{name} must be {error['msg']}, not {value!r}")
        kind = {"Sequence": "list_type", "Mapping": "dict_type"}.get(error.get("ctx", {}).get("class"), error["type"])
        expectations.append(EXPECTATION_BY_ERROR_TYPE.get(kind, error["msg"].removeprefix("Input should be ")))
    raise UsageError(f"{name} must be {' or '.join(dict.fromkeys(expectations))}, not {value!r}")
