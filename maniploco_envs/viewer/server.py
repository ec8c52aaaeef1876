"""Starts and stops a viser server that only this machine can reach."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import viser

from .. import validation

HOST = "127.0.0.1"
MAX_PORT = 64535  # viser tries up to 1,000 ports above a busy one


class _LocalServer(viser.ViserServer):
    def request_share_url(self, *args: Any, **kwargs: Any) -> None:
        """Ignore the request. viser lets any client ask for a public tunnel to the page."""


@contextmanager
def open_server(port: int) -> Iterator[viser.ViserServer]:
    """Listen on `port`, on the next free port if it is busy, or on any free port if it is 0."""
    validation.check_integer("port", port, 0, MAX_PORT)
    with redirect_stdout(io.StringIO()):  # viser's banner
        server = _LocalServer(HOST, port, label="maniploco", verbose=False)
    try:
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()
