"""Joins a Ray cluster, or starts one that is restricted to loopback."""

import importlib.util
import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from maniploco_envs.physics.engines import count_usable_cores


def build_private_environment(home: Path) -> dict[str, str]:
    """Return environment variables under which Ray binds to loopback and sends no telemetry.

    Even with usage statistics off, a head node queries cloud metadata services, unless `home` has this file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_worker_niceness": "0",  # by default they would starve on a busy machine
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def _reload_environment() -> None:
    """Ray reads its environment variables once, and the caller may have imported it before they were set."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    default = sys.platform == "linux"
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, default)
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Connect to `address` and yield the module `ray`. With None, start a private cluster that ends with the block."""
    if importlib.util.find_spec("ray") is None:
        raise ModuleNotFoundError("this needs Ray: pip install 'maniploco[ray]'")
    with tempfile.TemporaryDirectory() as home:
        with mock.patch.dict(os.environ, {} if address else build_private_environment(Path(home))):
            import ray

            if owns_connection := not ray.is_initialized():
                local_options: Any = {} if address else {"num_cpus": count_usable_cores(), "include_dashboard": False}
                _reload_environment()
                ray.init(address or "local", logging_level=logging.ERROR, **local_options)
        try:
            yield ray
        finally:
            if owns_connection:
                ray.shutdown()


def limit_to_one_core() -> None:
    """Make `count_usable_cores` return 1, for a Ray task that has reserved one core."""
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
