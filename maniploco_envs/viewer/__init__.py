"""An interactive web page for one environment, served by viser on the loopback interface."""

import importlib.util

if not importlib.util.find_spec("viser"):
    raise ModuleNotFoundError("the viewer needs viser: pip install 'maniploco[viewer]'", name="viser")
