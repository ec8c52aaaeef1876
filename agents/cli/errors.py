"""Reports invalid input as one line and an exit status."""

import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from maniploco_envs.validation import UsageError

EXPECTED_ERRORS = (ValueError, OSError, ImportError, MemoryError, RuntimeError)
SYNTAX_ERROR_STATUS = 2
INTERRUPT_STATUS = 130


def _print_error(name: str, message: object) -> None:
    print(f"{name}: error: {' '.join(str(message).split())}", file=sys.stderr)


def exit_with_syntax_error(name: str, message: object) -> NoReturn:
    _print_error(name, message)
    raise SystemExit(SYNTAX_ERROR_STATUS) from None


def _is_from_user_code(error: BaseException) -> bool:
    """Return whether the innermost frame outside installed libraries belongs to a user's module."""
    library_roots = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if module.startswith(("maniploco_", "__main__")):
            return False
        if Path(file).is_file() and not file.startswith(library_roots) and "site-packages" not in file:
            return True
    return False


def run_with_error_reporting(name: str, action: Callable[[], int | None]) -> int:
    """Return the exit status of `action`.

    Invalid input prints one line. An error in user code keeps its traceback, unless it is a UsageError or an OSError.
    """
    try:
        return action() or 0
    except KeyboardInterrupt:
        return INTERRUPT_STATUS
    except EXPECTED_ERRORS as error:
        if sys.flags.dev_mode or (not isinstance(error, UsageError | OSError) and _is_from_user_code(error)):
            raise
        _print_error(name, error)
        return 1
