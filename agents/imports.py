"""Imports the modules that the user names. A run's files never choose a module."""

import importlib
import sys
from collections.abc import Sequence


def import_user_modules(modules: Sequence[str]) -> None:
    """Import the user's modules, and let later imports find others in the working directory."""
    sys.path.append("")
    for module in modules:
        importlib.import_module(module)
