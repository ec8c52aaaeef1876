"""Checks that a batch of environments fits in memory."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

BYTES_PER_ENV = {"pybullet": 30e6, "mujoco": 5e4, "warp": 5e4}
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_FILES = {  # by controller name, which is empty in version 2: limit, usage, and the key of reclaimable usage
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def check_memory(engine: str, num_envs: int, num_workers: int, observation_bytes: float = 0) -> None:
    """Raise MemoryError if the environments exceed the free memory of the machine, the container or the process.

    Args:
        engine: The engine's name.
        num_envs: The number of environments.
        num_workers: PyBullet's workers are processes, each with its own `ulimit`.
        observation_bytes: The memory of one environment's observation and its copies.
    """
    engine_bytes, own_bytes = num_envs * BYTES_PER_ENV[engine], num_envs * observation_bytes
    process_count = num_workers if engine == "pybullet" else 1
    for required, available, scope in (
        (own_bytes + engine_bytes, psutil.virtual_memory().available, "on this machine"),
        (own_bytes + engine_bytes, min(_read_cgroup_allowances(), default=math.inf), "in this container"),
        (own_bytes + engine_bytes / process_count, _get_process_allowance(), "under this process's ulimit"),
    ):
        if required > available:
            raise MemoryError(
                f"{num_envs:,} {engine} environments need about {required / 1e9:,.1f} GB, and "
                f"{max(available, 0) / 1e9:.1f} GB are free {scope}; lower num_envs, history or the image size"
            )


def _get_process_allowance() -> float:
    if os.name != "posix":
        return math.inf
    import resource

    usage = psutil.Process().memory_info()
    limits = (resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, getattr(usage, "data", usage.rss))
    soft_limits = [(resource.getrlimit(kind)[0], used) for kind, used in limits]
    return min((limit - used for limit, used in soft_limits if limit != resource.RLIM_INFINITY), default=math.inf)


def _read_cgroup_allowances() -> Iterator[float]:
    """Yield the free bytes of this process's control group and of each ancestor that has a limit."""
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_name, usage_name, reclaimable_key = CGROUP_FILES[controller]
        for ancestor in (Path(group), *Path(group).parents):
            directory = CGROUP_ROOT / controller / ancestor.relative_to("/")
            if (directory / limit_name).exists() and (limit := (directory / limit_name).read_text().strip()) != "max":
                stat_file = directory / "memory.stat"
                statistics = dict(map(str.split, stat_file.read_text().splitlines())) if stat_file.exists() else {}
                used = int((directory / usage_name).read_text()) - int(statistics.get(reclaimable_key, 0))
                yield int(limit) - used
