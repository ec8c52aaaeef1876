"""The disk cache of compiled code, when several processes fill it with different robots' records."""

import os
import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import math, sys
import numpy as np
from maniploco_envs.math.compiled import compiled

@compiled
def sum_positions(record):
    total = 0.0
    for position in record.positions:
        total += position
        for _ in range(int(record.iterations[0]) - 1):  # it never runs, but is too long for LLVM to inline
            total += {long_expression}
    return total

@compiled
def sum_records(records):
    return sum_positions(records[0]) + sum_positions(records[1])

for joint_count in map(int, sys.argv[1:]):
    dtype = [("positions", float, (joint_count,)), ("iterations", float, (8 - joint_count,))]
    print(sum_records(np.ones(2, dtype)), end=" ")
print("hits:", len(sum_records.stats.cache_hits))
""".format(long_expression=" + ".join(f"math.sin({factor} * total)" for factor in range(30)))


@pytest.fixture
def run_script(tmp_path):
    (script := tmp_path / "kernels.py").write_text(SCRIPT)

    def run_script(cache_name, *joint_counts):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache_name)}
        return subprocess.check_output([sys.executable, script, *map(str, joint_counts)], env=variables, text=True)

    return run_script


def test_kernels_cached_by_different_processes_call_their_own_callees(run_script):
    assert [run_script("cache", count) for count in (2, 3)] == ["4.0 hits: 0\n", "6.0 hits: 0\n"]
    assert run_script("cache", 2, 3) == "4.0 6.0 hits: 2\n"


def test_simultaneous_writers_do_not_swap_kernels(run_script, tmp_path):
    """Both processes find the cache empty, and the second one's machine code is written last."""
    run_script("first", 2)
    run_script("second", 3)
    shutil.copytree(tmp_path / "second", tmp_path / "first", ignore=shutil.ignore_patterns("*.nbi"), dirs_exist_ok=True)
    assert run_script("first", 2) == "4.0 hits: 1\n"
