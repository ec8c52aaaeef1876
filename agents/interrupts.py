"""Defers Ctrl-C and SIGTERM to a point where stopping loses nothing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts(stop_request: threading.Event) -> Iterator[None]:
    """Make Ctrl-C and SIGTERM set `stop_request`, in place of ending the process."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, lambda *_: stop_request.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
