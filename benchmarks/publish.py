"""Rewrites the results' tables in docs/ from the data in benchmarks/results/: python benchmarks/publish.py"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from husky import DESK_HEIGHTS, PAPER_SUCCESS_RATES
from scipy import stats
from throughput import TARGETS, TASK_BATCH_SIZES

from maniploco_agents.comparison.latent import PROBED_FIELDS
from maniploco_agents.comparison.report import SETTINGS, build_input_rows, format_markdown, format_mean, group_by_algo
from maniploco_envs import TASKS
from maniploco_envs.robots.legged_params import CONTROL_RATE

RESULTS = Path(__file__).with_name("results")
PAGES = [Path(__file__).parents[1] / "docs" / name for name in ("results.md", "comparisons.md")]
BLOCK_PATTERN = re.compile(r"(<!-- (\w+) (\S+)(.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
"""A marker names a function of this module, a file in results/, and the function's further arguments."""

HEADINGS = {
    "success": ("Success, %", 100),
    "return": ("Return", 1),
    "has_picked": ("Steps after the pick, %", 100),
    "ee_orientation_error": ("Hand, rad", 1),
    "vy_error": ("vy, m/s", 1),
    "arrived": ("Steps after arrival, %", 100),
    "arrived_position_error": ("Hand after arrival, cm", 100),
    "yaw_rate_error": ("Yaw rate, rad/s", 1),
    "base_angular_acceleration": ("Base, rad/s²", 1),
    "power": ("Power, W", 1),
    "workspace_m3": ("Workspace, m³", 1),
    "pushed_survival": ("Survival when pushed, %", 100),
    "latent_gap": ("Latent gap", 1),
    "latent_spread": ("Latent spread", 1),
    "relative_gap": ("Gap / spread", 1),
    **{f"{name}_r2": (f"R², {name}", 1) for name in PROBED_FIELDS},
} | {
    prefix + name: (heading + setting, scale)
    for name, heading, scale in (
        ("survival", "Survival, %", 100),
        ("ee_position_error", "Hand, cm", 100),
        ("vx_error", "vx, m/s", 1),
    )
    for prefix, setting in (("", ""), *((f"{key}_", f" ({label})") for key, label in SETTINGS.items()))
}
"""For a comparison's score: its column's heading, and the factor to that unit."""

ARM_JOINTS = ("waist", "shoulder", "elbow", "forearm roll", "wrist angle", "wrist roll")

Rows = list[list[object]]


def _format_with_p95(row: dict[str, Any], name: str, digits: int = 3, scale: float = 1) -> str:
    return f"{scale * row[name]:.{digits}f} ({scale * row[f'{name}_p95']:.{digits}f})"


def tracking(data: Any) -> Rows:
    """Tabulate each setting. The last column has the untrained network's survival, hand error and speed error."""
    errors = ("ee_position_error", "ee_orientation_error", "vx_error", "yaw_rate_error")
    has_baseline = "untrained" in data["rows"]["default"]
    headings = (HEADINGS[name][0] for name in ("survival", *errors))
    rows: Rows = [["Setting", "Episodes", *headings, *["Untrained: %, cm, m/s"] * has_baseline]]
    for setting, row in data["rows"].items():
        if not setting.startswith("workspace"):
            cells = [
                _format_with_p95(row, name, 2 if HEADINGS[name][1] > 1 else 3, HEADINGS[name][1]) for name in errors
            ]
            if has_baseline:
                names = ("survival", "ee_position_error", "vx_error")
                cells.append(", ".join(_format_score(row["untrained"], name) for name in names))
            rows.append([setting, int(row["episodes"]), _format_score(row, "survival"), *cells])
    return rows


def torques(data: Any) -> Rows:
    """Tabulate each arm joint, and the largest value of each leg joint over the four legs."""
    row = data["rows"]["default"]
    indices = {name: slice(index, index + 1) for index, name in enumerate(ARM_JOINTS)}
    indices |= {name: slice(len(ARM_JOINTS) + index, None, 3) for index, name in enumerate(("hip", "thigh", "calf"))}
    lines = (
        ("Maker's limit, N·m", "limit", ".1f"),
        ("RMS", "rms", ".1f"),
        ("99th percentile", "p99", ".1f"),
        ("Steps at the limit", "at_limit", ".2%"),
    )
    cells = (
        [label, *(format(max(row[f"torque_{key}"][each]), spec) for each in indices.values())]
        for label, key, spec in lines
    )
    return [["Torque", *indices], *cells]


def _format_hardware_scores(rows: dict[str, Any]) -> dict[str, str]:
    default, standing = rows["default"], rows["standing"]
    return {
        "Hand error on goals that need the legs, cm": f"{100 * default['error_on_goals_that_need_legs']:.1f}",
        "Standing: hand error to a goal fixed in the world, cm": _format_with_p95(standing, "world_error", 1, 100),
        "Standing: steps with all four feet down": f"{standing['feet_down']:.1%}",
        "Workspace, m³": f"{rows['workspace']['workspace_m3']:.2f}",
        "Steps within its speed limit, for the worst joint": f"{default['worst_joint_within_speed_limit']:.2%}",
        "Foot slip, m/s": _format_with_p95(default, "foot_slip"),
        "Lateral speed, m/s": _format_with_p95(default, "lateral_speed"),
        "Steps with `bad_contact`, with every link colliding": f"{rows['all collisions']['bad_contact']:.2%}",
        "Power, W": _format_with_p95(default, "power", 0),
        **{
            f"RMS change of the {limb} action in a step": f"{default[f'{limb}_action_change_rms']:.2f}"
            for limb in ("arm", "leg")
        },
    }


def hardware(data: Any, hints_file: str) -> Rows:
    """Tabulate the policy with no controller, the one in `hints_file`, and the untrained network."""
    columns = {
        "`wholebody`": data["rows"],
        "`wholebody-hints`": json.loads((RESULTS / hints_file).read_text())["rows"],
        "Untrained": {name: row.get("untrained") for name, row in data["rows"].items()},
    }
    scores = [_format_hardware_scores(rows) for rows in columns.values()]
    still_stance = f"{data['rows']['workspace, still stance']['workspace_m3']:.2f}"
    cells = ([label, *(each[label] for each in scores)] for label in scores[0])
    return [["", *columns], *cells, ["Workspace of the arm's hint on a still stance, m³", still_stance, "", ""]]


def jobs(data: Any) -> Rows:
    cells = (
        [
            name,
            f"{row['success']:.0%}",
            f"{row['episode_length'] / CONTROL_RATE:.1f}",
            f"{row['untrained_success']:.0%}",
            f"{row['controller_success']:.0%}" if "controller_success" in row else "",
        ]
        for name, row in data["rows"].items()
    )
    return [["Job", "Success", "Seconds an episode", "Untrained", "The controller alone"], *cells]


def learned_jobs(data: Any) -> Rows:
    rows: Rows = [["Job", "`--algo`", "Steps", "Minutes", "Episodes", "Success", "Untrained"]]
    for case, row in data["rows"].items():
        job, algo = case.split("-")
        budget = f"{round(row['steps'] / 1e6, 1):g}M", f"{row['seconds'] / 60:.0f}"
        rates = (f"{row[name]['success']:.1%}" for name in ("trained", "untrained"))
        rows.append([job, f"`{algo}`", *budget, int(row["trained"]["episodes"]), *rates])
    return rows


def transport(data: Any) -> Rows:
    return _tabulate_scores("Policy", ("success", "return"), data["rows"])


def cells(data: Any) -> Rows:
    success = {(cell["object"], cell["desk_height"]): cell["success"] for cell in data["cells"]}
    rows: Rows = [["Object", *(f"{height:.2f} m (paper)" for height in DESK_HEIGHTS)]]
    for name in dict.fromkeys(name for name, _ in success):
        theirs = (
            [f" ({each:.0%})" for each in PAPER_SUCCESS_RATES[name]]
            if name in PAPER_SUCCESS_RATES
            else [""] * len(DESK_HEIGHTS)
        )
        ours = (f"{success[name, height]:.0%}{paper}" for height, paper in zip(DESK_HEIGHTS, theirs, strict=True))
        rows.append([name if name in PAPER_SUCCESS_RATES else f"{name}, unseen", *ours])
    mean = np.mean([value for (name, _), value in success.items() if name in PAPER_SUCCESS_RATES])
    return [
        *rows,
        ["Mean of the paper's cells", f"{mean:.1%} ({np.mean(list(PAPER_SUCCESS_RATES.values())):.1%})", "", ""],
        ["Untrained, on the task's defaults", f"{data['untrained']['success']:.0%}", "", ""],
    ]


def frames(data: Any) -> Rows:
    rows: Rows = [["Frames", "Count", "Detected", "Error, mm", "ADD-S, mm", "Time, ms"]]
    for name, row in data["results"].items():
        figures = (f"{1000 * row[key]:.1f}" if row[key] else "" for key in ("median_error", "median_add_s", "seconds"))
        rows.append([name, row["frames"], f"{row['detection_rate']:.0%}", *figures])
    return rows


def picking(data: Any) -> Rows:
    rows: Rows = [
        ["Object position from", "Success", "Untrained", "Median error, mm", "Steps with base and arm both moving"]
    ]
    for name, row in data["results"].items():
        rates = (f"{scores['success']:.1%}" for scores in (row, row["untrained"]))
        rows.append([name, *rates, f"{1000 * row['median_error']:.1f}", f"{row['moving_together']:.0%}"])
    return rows


def trials(data: Any, *names: str) -> Rows:
    """Tabulate, per kind of trial, each value's mean and maximum, or the count of trials where it was true."""

    def cell(values: list[Any]) -> str:
        if values and isinstance(values[0], bool):
            return f"{sum(values)} of {len(values)}"
        return f"{np.mean(values):.2g} ({max(values):.2g})" if values else ""

    kinds = {kind: rows for kind, rows in data.items() if isinstance(rows, list)}
    cells = (
        [kind, *(cell([row[name] for row in rows if name in row]) for name in names)] for kind, rows in kinds.items()
    )
    return [["Trial", *(f"`{name}`" for name in names)], *cells]


def _differs_significantly(ours: list[Any], theirs: list[Any], name: str) -> bool:
    """Return whether the score `name` differs between the two lists of runs, by Welch's test at 5%."""
    pair = [[run["scores"][name] for run in runs if name in run["scores"]] for runs in (ours, theirs)]
    if min(map(len, pair)) < 2 or not any(map(np.ptp, pair)):
        return False
    summaries = (value for each in pair for value in (np.mean(each), np.std(each, ddof=1), len(each)))
    return bool(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue < 0.05)


def comparison(data: Any, algos: str, *names: str) -> Rows:
    """Tabulate the scores `names`. A star marks a significant difference from the first of `algos`."""
    runs = group_by_algo(data["runs"])
    rows: Rows = [["Algorithm", "Steps", "Minutes", *(HEADINGS[name][0] for name in names)]]
    for algo in (chosen := algos.split(",")):
        steps, seconds = (np.mean([run[key] for run in runs[algo]]) for key in ("steps", "seconds"))
        cells = (
            format_mean(runs[algo], name, HEADINGS[name][1])
            + " \\*" * _differs_significantly(runs[algo], runs[chosen[0]], name)
            for name in names
        )
        rows.append([f"`{algo}`", f"{steps / 1e6:.2f}M", f"{seconds / 60:.1f}", *cells])
    return rows


def _format_score(scores: dict[str, float], name: str) -> str:
    return f"{scores[name] * HEADINGS[name][1]:.{1 if HEADINGS[name][1] > 1 else 3}f}"


def seeds(data: Any, *other_files: str) -> Rows:
    """Tabulate each run of one or more legged comparisons."""
    names = ("survival", "ee_position_error", "ee_orientation_error", "vx_error", "yaw_rate_error")
    rows: Rows = [["Algorithm", "Steps", "Seed", *(HEADINGS[name][0] for name in names)]]
    comparisons = [data, *(json.loads((RESULTS / name).read_text()) for name in other_files)]
    for run in (run for each in comparisons for runs in group_by_algo(each["runs"]).values() for run in runs):
        cells = (_format_score(run["scores"], name) for name in names)
        rows.append(
            [f"`{run['algo']}`", f"{round(run['steps'] / 1e6, 1):g}M" * bool(run["steps"]), run["seed"], *cells]
        )
    return rows


def robots(data: Any) -> Rows:
    names = ("survival", "ee_position_error", "ee_orientation_error", "vx_error", "yaw_rate_error")
    rows: Rows = [["Robot", "Arm, cm", "Policy", *(HEADINGS[name][0] for name in names)]]
    for robot, row in data["rows"].items():
        for policy in ("trained", "untrained", "controller") if "trained" in row else ():
            label = f"{row['steps'] / 1e6:g}M steps" if policy == "trained" else policy
            first_cells = [f"`{robot}`", f"{100 * row['arm_length']:.0f}" * bool(row["arm_length"])]
            cells = (_format_score(row[policy], name) if name in row[policy] else "" for name in names)
            rows.append([*(first_cells if policy == "trained" else ["", ""]), label, *cells])
    return rows


def robot_speeds(data: Any) -> Rows:
    speeds = data["rows"]["speed"]
    cells = ([f"`{name}`", f"{speed:,.0f}", f"{speed / speeds['go1']:.0%}"] for name, speed in speeds.items())
    return [["Robot", "Steps/s", "Of the Go1's"], *cells]


def robot_pick(data: Any) -> Rows:
    row = data["rows"]["pick"]
    return _tabulate_scores("Pick script on `go2-z1`", ("success",), {"shipped": row, "untrained": row["untrained"]})


def _tabulate_scores(label: str, names: tuple[str, ...], scores: dict[str, dict[str, float]]) -> Rows:
    cells = (
        [key, int(row["episodes"]), *(_format_score(row, name) if name in row else "" for name in names)]
        for key, row in scores.items()
    )
    return [[label, "Episodes", *(HEADINGS[name][0] for name in names)], *cells]


def terrain(data: Any) -> Rows:
    rows = data["rows"]
    scores = {"mixed": rows["mix"]["trained"], **rows["types"], "mixed, latent frozen": rows["latent"]}
    names = ("survival", "ee_position_error", "ee_orientation_error", "vx_error", "vy_error", "yaw_rate_error")
    return _tabulate_scores("Terrain", names, scores | {"mixed, untrained": rows["mix"]["untrained"]})


def stairs(data: Any) -> Rows:
    cells = (
        [name, row["episodes"], f"{row['success']:.0%}", f"{row['median_distance']:.1f}"]
        for name, row in data["rows"]["stairs"].items()
    )
    return [["Direction", "Episodes", "Success", "Median distance, m"], *cells]


def world_goals(data: Any) -> Rows:
    names = ("survival", "arrived", "arrived_position_error", "ee_position_error")
    return _tabulate_scores("Policy", names, data["rows"]["world"])


def terrain_speeds(data: Any) -> Rows:
    speeds = data["rows"]["speed"]
    cells = ([name, f"{speed:,.0f}", f"{speed / speeds['flat']:.0%}"] for name, speed in speeds.items())
    return [["Terrain", "Steps/s", "Of flat ground's"], *cells]


def inputs(data: Any) -> Rows:
    return build_input_rows(data["runs"])


def soak(data: Any) -> Rows:
    rows = data["rows"].values()
    totals = (
        f"{sum(row[key] for row in rows):,}" for key in ("steps", "resets", "non_finite", "outside_space", "diverged")
    )
    return [
        ["Steps", "Resets", "Non-finite outputs", "Outside their space", "Diverged", "Largest memory growth"],
        [*totals, f"{max(row['memory_growth'] for row in rows):.2%}"],
    ]


def ratios(data: Any) -> Rows:
    rates, rows = data["rates"], [["Ours", "Rate", "Against", "Rate", "Ratio"]]
    for ours, theirs, _ in TARGETS:
        rows.append(
            [ours, f"{rates[ours]:,.0f}", theirs, f"{rates[theirs]:,.0f}", f"{rates[ours] / rates[theirs]:.2f}"]
        )
    return rows


def rates(data: Any) -> Rows:
    compared = {name for target in TARGETS for name in target[:2]}
    compared |= {name for name in data["rates"] if name.partition(",")[0] in TASKS}
    rest = ([name, f"{rate:,.{int(rate < 20)}f}"] for name, rate in data["rates"].items() if name not in compared)
    return [["Case", "Rate"], *rest]


def task_rates(data: Any) -> Rows:
    columns = [f"{engine}, x{size}" for engine, batch in TASK_BATCH_SIZES.items() for size in (1, batch)]
    cells = ([f"`{name}`", *(f"{data['rates'][f'{name}, {each}']:,.0f}" for each in columns)] for name in TASKS)
    return [["Task", *columns], *cells]


def render_page(page: Path) -> str:
    """Return the text of `page` with every generated table rebuilt."""

    def render_block(match: re.Match) -> str:
        data = json.loads((RESULTS / match[3]).read_text())
        return match[1] + format_markdown(globals()[match[2]](data, *match[4].split())) + match[5]

    return BLOCK_PATTERN.sub(render_block, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), encoding="utf-8")
