"""Finds the Stable-Baselines3 callbacks that a command line names."""

import pkgutil

from stable_baselines3.common.callbacks import BaseCallback

from maniploco_envs.validation import UsageError


def import_callback(name: str) -> BaseCallback:
    """Return the callback for "package:name": an instance, or a class or function that takes no arguments."""
    if ":" not in name:
        raise UsageError(f"a callback must be package:name, not {name!r}")
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot import the callback {name}: {error}") from None
    try:
        callback = target() if callable(target) else target
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # raised inside the user's code
            raise
        raise UsageError(
            f"the callback {name} must take no arguments; name a function that makes it: {error}"
        ) from None
    if not isinstance(callback, BaseCallback):
        raise UsageError(f"{name} must give a Stable-Baselines3 BaseCallback, not {type(callback).__name__}")
    return callback
