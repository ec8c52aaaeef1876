"""The docs' examples run, and their generated tables are current."""

import gc
import re
import runpy
import shlex
from pathlib import Path

import publish
import pytest

from maniploco_agents.cli import parse_command
from maniploco_agents.runs.config import resolve
from maniploco_envs.commanding.demonstrations import read_demonstration
from maniploco_envs.robots.catalog import ROBOTS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        )
    ]


@pytest.mark.parametrize("code", find_code_blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rear-arm", "mine"):
        monkeypatch.setitem(ROBOTS, name, None)  # so that it is removed afterwards
    namespace = {}
    exec(code, namespace)
    assert namespace["env"].reset(seed=0)[0] in namespace["env"].observation_space
    namespace.clear()
    gc.collect()


@pytest.mark.parametrize("code", find_code_blocks("toml"))
def test_config_examples_resolve(code, tmp_path):
    (tmp_path / "example.toml").write_text(code)
    assert resolve("wholebody", tmp_path / "example.toml", engine="mujoco").num_envs == 512


def test_command_examples_parse():
    lines = [
        line
        for block in find_code_blocks("sh")
        for line in block.values[0].splitlines()
        if line.startswith("maniploco ")
    ]
    assert lines and all(parse_command(shlex.split(line, comments=True)[1:]).run for line in lines)


@pytest.mark.parametrize("task", ["wholebody", "husky", "husky-transport", "legged-press"])
def test_generated_tables_are_current(task):
    tables = runpy.run_path(str(ROOT / "docs/tables.py"))
    assert tables["get_page_path"](task).read_text(encoding="utf-8") == tables["render_page"](task)


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.stem)
def test_results_pages_match_stored_data(page):
    assert page.read_text(encoding="utf-8") == publish.render_page(page)


def test_star_marks_significant_difference():
    # Each has a standard deviation of 1, so t is the gap over 0.816, and must pass 2.776.
    runs = [
        {"algo": algo, "steps": 1, "seconds": 1, "scores": {"power": mean + offset}}
        for algo, mean in (("a", 10), ("b", 12.2), ("c", 12.3))
        for offset in (-1, 0, 1)
    ]
    cells = [row[-1] for row in publish.comparison({"runs": runs}, "a,b,c", "power")[1:]]
    assert cells == ["10 ± 2.5", "12.2 ± 2.5", "12.3 ± 2.5 \\*"]


@pytest.mark.parametrize("code", find_code_blocks("csv"))
def test_csv_examples_replay(code, tmp_path):
    (tmp_path / "example.csv").write_text(code)
    assert read_demonstration(tmp_path / "example.csv")
