"""Parses a command line with tyro, for `maniploco` and for the benchmark scripts."""

import functools
import io
import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from maniploco_envs.validation import UsageError, check_choice

from .errors import exit_with_syntax_error, run_with_error_reporting

RESERVED_KEYWORDS = (
    "seed",
    "episodes",
    "video",
    "num_envs",
    "autoreset_mode",
    "render_mode",
    "task",
    "flat",
    "watch",
    "agent",
)
MARKERS = (tyro.conf.FlagCreatePairsOff, tyro.conf.PositionalMetavarFromFieldName, tyro.conf.HelptextFromCommentsOff)


def describe_value(metavar: str | None = None) -> Any:
    """Return an annotation that names an option's value in the help, and omits a default that means "not given"."""
    return tyro.conf.arg(
        metavar=metavar, help_behavior_hint=lambda default: "" if default in ("None", "") else f"(default: {default})"
    )


def accept_optional_path(default: Path) -> PrimitiveConstructorSpec:
    """Return an annotation for an option whose file name may be omitted, which then means `default`."""

    def parse_path(texts: list[str]) -> Path:
        if len(texts) > 1:
            raise UsageError(f"expected at most one file, not {texts}")
        return Path(texts[0]) if texts else default

    return PrimitiveConstructorSpec("*", "[FILE]", parse_path, lambda _: True, lambda value: [str(value)])


def parse_count(text: str) -> int:
    """Parse an integer, which may be written as 1e6 or 1_000_000."""
    try:
        if (value := Decimal(text)) == value.to_integral_value() and abs(value) < 2**64:
            return int(value)
    except ArithmeticError:
        pass
    raise UsageError(f"{text!r} is not a whole number")


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. The value is decoded as JSON if possible, and is otherwise a string."""
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise UsageError(f"{text!r} must be KEY=VALUE")
    if key in RESERVED_KEYWORDS:
        raise UsageError(f"{key} is set by the command or its other options, not by --env")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except json.JSONDecodeError as error:
        if value[:1] in ("[", "{"):
            raise UsageError(f"the value of {key} is not valid JSON: {error}") from None
        return key, value


def _parse_assignments(texts: list[str]) -> dict[str, Any]:
    if not texts:
        raise UsageError("expected one or more KEY=VALUE")
    return dict(map(parse_assignment, texts))


_ASSIGNMENTS = PrimitiveConstructorSpec[dict[str, Any]](
    nargs="*",
    metavar="KEY=VALUE [KEY=VALUE ...]",
    instance_from_str=_parse_assignments,
    is_instance=lambda value: isinstance(value, dict),
    str_from_instance=lambda table: [f"{key}={json.dumps(value)}" for key, value in table.items()],
)
EnvOption = Annotated[
    tuple[Annotated[dict[str, Any], _ASSIGNMENTS], ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(
        help="Environment keywords, as JSON or plain words: terrain=rough 'commands={\"vx\": [0, 0.5]}'",
        help_behavior_hint="",
    ),
]
"""One table for each `--env`. `merge_env_option` joins them."""


def merge_env_option(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for table in tables for key, value in table.items()}


_REGISTRY = ConstructorRegistry()


@_REGISTRY.primitive_rule
def _build_scalar_spec(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """Parse every int as a count, and suggest the nearest choice. None can be a default, and is never parsed."""
    members = get_args(info.type) if get_origin(info.type) in (Union, UnionType) else (info.type,)
    kind, *others = [member for member in members if member is not NoneType] or [None]
    parsers: dict[Any, Callable[[str], Any]] = {int: parse_count, float: float, str: str, Path: Path}
    if others:
        return None
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        metavar, parse = f"{{{','.join(choices)}}}", lambda text: check_choice("value", text, choices)
    elif kind in (int, float, str, Path):
        metavar, parse = "N" if kind is int else kind.__name__.upper(), parsers[kind]
    else:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda texts: parse(texts[0]),
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )


def _summarize_panel(panel: str) -> str:
    """Return tyro's error panel as one line, without its frame and without the help that it quotes."""
    text = re.split(r"Argument helptext|For full helptext", re.sub(r"\x1b\[[\d;]*m", "", panel))[0]
    rows = [row.strip("│")[1:].rstrip() for row in text.splitlines() if not row.startswith("╭")]
    summary = " ".join(";" if row.startswith("─") else row for row in rows if not row.startswith(" " * 8))
    return " ".join(summary.split()).replace(" ;", ";").rstrip(";")


def parse_arguments[Result](
    target: Callable[..., Result], argv: Sequence[str], prog: str, description: str | None = None
) -> Result:
    """Return `target`, a dataclass or a function, called with `argv`. Invalid syntax prints one line and exits."""
    try:
        with redirect_stderr(io.StringIO()) as panel:
            return tyro.cli(target, args=argv, prog=prog, description=description, config=MARKERS, registry=_REGISTRY)
    except SystemExit as stop:
        if stop.code:
            exit_with_syntax_error(prog, _summarize_panel(panel.getvalue()))
        raise


def run_script(main: Callable[..., int | None]) -> int:
    """Call a script's `main` with the command line, which follows its signature, and return the exit status."""

    @functools.wraps(main)
    def bind_arguments(*args: Any, **kwargs: Any) -> Callable[[], int | None]:
        return functools.partial(main, *args, **kwargs)

    name, description = Path(sys.argv[0]).name, sys.modules[main.__module__].__doc__
    return run_with_error_reporting(name, parse_arguments(bind_arguments, sys.argv[1:], name, description))
