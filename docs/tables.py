"""Rewrites the docs' tables of fields and reward terms from their declarations: python docs/tables.py"""

import re
from collections.abc import Mapping
from pathlib import Path

from maniploco_envs.core.rewards import RewardTerm
from maniploco_envs.registry import load_task_class
from maniploco_envs.tasks.husky_transport.signals import SIGNALS as TRANSPORT_SIGNALS
from maniploco_envs.tasks.jobs.signals import SIGNALS as JOB_SIGNALS

BLOCK_PATTERN = re.compile(r"(<!-- (observation|action|reward|signals) -->\n).*?(<!-- end -->)", re.DOTALL)
TASK_NAMES = ("wholebody", "husky", "husky-transport", "legged-press")
ADDITIONS = {"legged-press": ("work", JOB_SIGNALS), "husky-transport": ("transport", TRANSPORT_SIGNALS)}
"""The pages of these tasks show only the observation key and the signals that they add to another task's."""


def format_table(header: list[str], rows: list[list[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def build_reward_table(columns: dict[str, Mapping[str, RewardTerm]]) -> str:
    """Return a table of weights. `columns` maps each heading to its terms; the first must have every term."""

    def format_weight(term: RewardTerm | None) -> str:
        return f"{term.weight:g}" + term.is_potential_based * ", on change" if term else ""

    rows = [
        [f"`{name}`", term.stream, *(format_weight(terms.get(name)) for terms in columns.values())]
        for name, term in next(iter(columns.values())).items()
    ]
    return format_table(["Term", "Stream", *columns], rows)


def get_page_path(name: str) -> Path:
    return Path(__file__).with_name("jobs.md" if name.startswith("legged-") else f"{name}.md")


def render_page(name: str) -> str:
    """Return the page of the task `name`, with its tables rebuilt. The simplest job stands for all five."""
    task_class = load_task_class(name)
    task = task_class(task_class.Options(), 1)
    added_key, signals = ADDITIONS.get(name, (None, task.signal_declarations))
    tables = {
        "observation": format_table(
            ["Key", "Field", "Width", "Unit", "Frame", "Meaning"],
            [
                [f"`{key}`", f"`{f.name}`", f.width, f.unit, f.frame, f.meaning]
                for key, fields in task.groups.items()
                for f in fields
                if added_key in (key, None)
            ],
        ),
        "action": format_table(
            ["Key", "Space", "Meaning"],
            [
                [f"`{group.name}`", "Discrete(2)" if group.is_binary else f"Box({group.width})", group.meaning]
                for group in task.action_groups
            ],
        ),
        "signals": format_table(
            ["Signal", "Shape", "Unit", "Meaning"],
            [
                [f"`{signal.name}`", " × ".join(map(str, signal.shape)), signal.unit, signal.meaning]
                for signal in signals
            ],
        ),
        "reward": build_reward_table(
            {
                "Weight": task_class(task_class.Options(controller="none"), 1).reward_terms,
                "With a controller": task.reward_terms,
            }
            if name == "wholebody"
            else {"Weight": task.reward_terms}
        ),
    }
    return BLOCK_PATTERN.sub(
        lambda match: match[1] + tables[match[2]] + match[3], get_page_path(name).read_text(encoding="utf-8")
    )


if __name__ == "__main__":
    for name in TASK_NAMES:
        get_page_path(name).write_text(render_page(name), encoding="utf-8")
