"""The package under memory limits, in a read-only installation, and after an edit to compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import HUSKY, LEGGED_V1

import maniploco_envs
from maniploco_envs.physics import memory

CLIP_SCRIPT = """
import numpy as np
from maniploco_envs.core.batched_env import _clip_actions
_clip_actions(actions := np.full((1, 1), 5.0), np.full(1, -1), np.arange(1))
print(actions[0, 0], len(_clip_actions.stats.cache_hits))
"""


@pytest.fixture
def package_copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__", "*.onnx")
    return Path(shutil.copytree(Path(maniploco_envs.__file__).parent, tmp_path / "maniploco_envs", ignore=ignore))


def run_clip_script(package, **variables):
    variables = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | variables
    return subprocess.check_output([sys.executable, "-c", CLIP_SCRIPT], cwd=package.parent, env=variables, text=True)


def test_edit_in_another_file_invalidates_the_compiled_cache(package_copy):
    assert [run_clip_script(package_copy) for _ in range(2)] == ["1.0 0\n", "1.0 1\n"]
    with (package_copy / "math/geometry.py").open("a") as file:
        file.write("\n\n@compiled\ndef clamp(value, low, high):\n    return 0.5\n")
    assert run_clip_script(package_copy) == "0.5 0\n"


def test_package_runs_without_a_writable_cache_directory(package_copy):
    for directory in [path.parent for path in package_copy.rglob("__init__.py")]:
        (directory / "__pycache__").touch()  # a file blocks the directory even for root, unlike a permission
    home = str(package_copy / "__pycache__")
    assert run_clip_script(package_copy, HOME=home, XDG_CACHE_HOME=home) == "1.0 0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
@pytest.mark.parametrize("arguments", ["50", "800, engine='mujoco', history=1000"])
def test_ulimit_is_respected(arguments):
    script = f"""
import resource, gymnasium as gym, psutil, maniploco_envs.adapters.vector
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
gym.make_vec({LEGGED_V1!r}, {arguments}, num_workers=1).reset()
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "free under this process's ulimit" in error


@pytest.mark.parametrize(("controller", "file_names"), memory.CGROUP_FILES.items())
def test_container_limit_is_respected(make, tmp_path, monkeypatch, controller, file_names):
    limit_name, usage_name, reclaimable_key = file_names
    (group := tmp_path / controller / "pod").mkdir(parents=True)
    for name, text in ((limit_name, 10**9), (usage_name, 9 * 10**8), ("memory.stat", f"{reclaimable_key} {10**8}")):
        (group / name).write_text(f"{text}\n")
    (tmp_path / "membership").write_text(f"1:cpu:/\n0:{controller}:/pod/container\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    for env_id, count, kwargs in (
        (LEGGED_V1, 7, {}),
        (LEGGED_V1, 200, {"engine": "mujoco", "history": 1000}),
        (HUSKY, 20, {"engine": "mujoco", "images": ["head"], "image_width": 1024}),
    ):
        with pytest.raises(MemoryError, match=r"0\.2 GB are free in this container"):
            make(env_id, count, **kwargs)
    assert make(LEGGED_V1, 200, engine="mujoco").num_envs == 200


def test_compiling_for_an_extended_record_does_not_warn(package_copy):
    script = """
import numpy as np
from maniploco_envs.math.compiled import compiled

@compiled
def read_record(record):
    return record.x

@compiled
def read_first(records):
    return read_record(records[0])

print(*(read_first(np.ones(1, [(name, "f8") for name in names])) for names in ("x", "xy")))
"""
    (path := package_copy.parent / "records.py").write_text(script)
    result = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1.0 1.0\n", "")
