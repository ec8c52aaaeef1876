"""Reads and validates a trajectory: timed hand poses and base commands, as CSV or in the TUM layout."""

import difflib
import logging
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..csv_reader import LENGTH_UNITS, Column, Table, normalize_label, parse_number, read_table

POSITION, RPY, QUATERNION = ("x", "y", "z"), ("roll", "pitch", "yaw"), ("qx", "qy", "qz", "qw")
BASE_VELOCITY = ("vx", "yaw_rate")
CHANNEL_COLUMNS = {name: name for name in (*BASE_VELOCITY, "gripper", "vy")} | {
    "height": "trunk_height",
    "pitch": "trunk_pitch",
}
"""The column of each command that is one number."""
TUM_LABELS = ("timestamp", "tx", "ty", "tz", *QUATERNION)

MAX_DURATION = 3600  # s
MAX_START_TIME = 60  # s; a later first row is a clock reading
MAX_MAGNITUDE = 10_000
MAX_ORIENTATION_MISMATCH = math.radians(2)
MAX_REPEATED_ROW_DISTANCE = 0.01  # m
# An angle beyond these is probably in degrees. They leave room for rounded values of π and 2π.
MAX_UNLABELLED_ANGLES = {"roll": 6.3, "pitch": 3.2, "yaw": 6.3, "yaw_rate": 6.3, "trunk_pitch": 0.8}

TIME_UNITS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
ANGLE_UNITS = dict.fromkeys(("rad", "radians"), 1.0) | dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)
ANGULAR_VELOCITY_UNITS = ANGLE_UNITS | {"rad/s": 1.0, "deg/s": math.pi / 180, "°/s": math.pi / 180}
SPEED_UNITS = {f"{unit}/s": factor for unit, factor in LENGTH_UNITS.items()}
GRIPPER_WORDS = {"open": 0.0, "false": 0.0, "close": 1.0, "closed": 1.0, "true": 1.0}

# Other names of the optional columns, whose axes, sign or scale this reader cannot know.
SYNONYM_PATTERNS = {
    ("gripper",): r"grip|grasp|finger|jaw|claw|clamp|^(is_)?(open|closed?)$",
    ("yaw_rate",): r"yaw.*(rate|vel|speed|dot)|^(base_|cmd_)?(turn|omega|ang(ular)?_?(vel|z)|wz|[vd]yaw)",
    ("vy",): r"^(base_|cmd_)?(lateral|side|strafe|v_?y(_|$))",
    ("trunk_height",): r"^(base|body|trunk|cmd)_?(height|z)|^height",
    ("trunk_pitch",): r"^(base|body|trunk|cmd)_?pitch",
    ("vx",): r"^(base_|cmd_)?(speed|forward|vel|lin(ear|_vel)|v_?x?(_|$))",
    (*RPY, *QUATERNION): r"quat|orient|euler|heading|(^|_)rot|^(angle|theta|phi|psi|w|[qr]_?[wxyz\d])$",
}

logger = logging.getLogger(__name__)


class Trajectory(NamedTuple):
    times: np.ndarray
    """Seconds since the start of the episode, strictly increasing."""
    positions: np.ndarray
    orientations: Rotation | None
    channels: dict[str, np.ndarray]
    """`vx`, `yaw_rate`, and the other keys of CHANNEL_COLUMNS that the file has."""


def _parse_time(cell: str) -> float:
    """Parse a number, an ISO 8601 date and time, or a time of day."""
    with suppress(ValueError):
        return parse_number(cell)
    with suppress(ValueError):
        if cell.count(":") >= 2:  # 01:30 could be hours or minutes
            moment = datetime.fromisoformat(f"1970-01-01T{cell}" if cell[2] == ":" else cell)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError("is not a number, an ISO 8601 timestamp or HH:MM:SS")


def _parse_gripper(cell: str) -> float:
    with suppress(ValueError):
        return GRIPPER_WORDS[cell.lower()] if cell.lower() in GRIPPER_WORDS else parse_number(cell)
    raise ValueError(f"is not a number or one of {', '.join(GRIPPER_WORDS)}")


COLUMNS = (
    Column("t", aliases=("time", "timestamp", "stamp"), units=TIME_UNITS, parse_cell=_parse_time),
    *(Column(name, aliases=(f"t{name}",), units=LENGTH_UNITS) for name in POSITION),
    *(Column(name, is_required=False, units=ANGLE_UNITS) for name in RPY),
    *(Column(name, is_required=False) for name in QUATERNION),
    *(Column(name, is_required=False, units=SPEED_UNITS) for name in ("vx", "vy")),
    Column("trunk_height", is_required=False, units=LENGTH_UNITS),
    Column("trunk_pitch", is_required=False, units=ANGLE_UNITS),
    Column("yaw_rate", is_required=False, units=ANGULAR_VELOCITY_UNITS),
    Column("gripper", is_required=False, parse_cell=_parse_gripper),
)


def read_trajectory(path: str | Path) -> Trajectory:
    """Read a trajectory file. A ValueError names the line, column and value of the first problem."""
    table = read_table(path, COLUMNS, TUM_LABELS)
    _check_ignored_columns(table)
    _check_ranges(table)
    positions, orientations = table.stack_columns(POSITION), _read_orientations(table)
    times, is_kept = _read_times(table, positions)
    columns = {name: each for name, each in CHANNEL_COLUMNS.items() if each in table.values or each in BASE_VELOCITY}
    channels = dict(zip(columns, table.stack_columns(list(columns.values()))[is_kept].T, strict=True))
    if table.ignored_labels:
        logger.warning("%s: ignored columns: %s", path, ", ".join(table.ignored_labels))
    return Trajectory(
        times[is_kept], positions[is_kept], None if orientations is None else orientations[is_kept], channels
    )


def _check_ignored_columns(table: Table) -> None:
    """Reject a column that appears to hold a command which the file otherwise lacks."""
    optional_names = (*BASE_VELOCITY, "gripper", *(() if "qw" in table.values else RPY))
    absent_names = [name for name in optional_names if name not in table.values]
    for label in table.ignored_labels:
        name = normalize_label(label)
        if name == "vz" and not table.values.keys().isdisjoint(("vx", "vy")):
            raise ValueError(
                f"{table.path}: column {label!r} is not a command: vx and vy are the speeds of the base, which has no "
                "vertical one. Delete vz, and also vx and vy if they are the hand's velocity"
            )
        candidates = difflib.get_close_matches(name, absent_names, n=1, cutoff=0.75)
        for names, pattern in SYNONYM_PATTERNS.items():
            if not candidates and re.search(pattern, name) and table.values.keys().isdisjoint(names):
                candidates = list(names)
        candidates = candidates or [each for each in absent_names if each in name.split("_")]
        if candidates:
            raise ValueError(
                f"{table.path}: unknown column {label!r} (did you mean {' or '.join(map(repr, candidates))}?); "
                "rename it, or delete it if it is not a command"
            )


def _check_ranges(table: Table) -> None:
    for name, values in table.values.items():
        if name == "gripper":
            table.reject_rows([name], (values < 0) | (values > 1), "is not between 0 and 1")
        elif name != "t":
            table.reject_rows(
                [name], abs(values) > MAX_MAGNITUDE, f"exceeds the limit of {MAX_MAGNITUDE:,} in SI units"
            )
        if name in MAX_UNLABELLED_ANGLES and name not in table.unit_factors:
            is_whole_degrees = (abs(values) > math.pi) & (values % 1 == 0)
            table.reject_rows(
                [name],
                is_whole_degrees | (abs(values) > MAX_UNLABELLED_ANGLES[name]),
                f"may be in degrees; state the unit by naming the column {name}_deg or {name}_rad",
            )


def _read_orientations(table: Table) -> Rotation | None:
    has_rpy = not table.values.keys().isdisjoint(RPY)
    from_rpy = Rotation.from_euler("xyz", table.stack_columns(RPY)) if has_rpy else None
    if table.values.keys().isdisjoint(QUATERNION):
        return from_rpy
    if missing_names := [name for name in QUATERNION if name not in table.values]:
        raise ValueError(f"{table.path}: the quaternion lacks the columns {', '.join(missing_names)}")
    quaternions = table.stack_columns(QUATERNION)
    table.reject_rows(QUATERNION, abs(np.linalg.norm(quaternions, axis=1) - 1) > 0.02, "is not a unit quaternion")
    orientations = Rotation.from_quat(quaternions)
    if from_rpy is not None:
        is_mismatched = (orientations * from_rpy.inv()).magnitude() > MAX_ORIENTATION_MISMATCH
        table.reject_rows(QUATERNION, is_mismatched, "disagrees with roll, pitch and yaw; delete one of the two sets")
    return orientations


def _read_times(table: Table, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's time in the episode, and a mask that excludes a logger's repeated samples."""
    times = table.values["t"]
    table.reject_rows(["t"], abs(times) > 1e19, "is too large for a timestamp")
    is_clock, factor = not 0 <= times[0] <= MAX_START_TIME, 1.0
    if times[0] >= 1e10 and "t" not in table.unit_factors:
        # Unix time has ten digits in seconds, so the magnitude determines the unit.
        factor = next((each for each in TIME_UNITS.values() if 1e9 <= times[0] * each < 1e10), 0.0)
        table.reject_rows(["t"], np.array([not factor]), "has no known unit; name the column t_ms, t_us or t_ns")
    times = (times - times[0]) * factor if is_clock else times
    intervals = np.diff(times, prepend=-1)
    distances = np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1)
    is_repeated = is_clock & (intervals == 0) & (distances < MAX_REPEATED_ROW_DISTANCE)
    table.reject_rows(["t"], (intervals <= 0) & ~is_repeated, "is not later than the row before")
    table.reject_rows(
        ["t"],
        times > MAX_DURATION,
        f"is more than the limit of {MAX_DURATION} s after the start; for milliseconds, name the column t_ms",
    )
    return times, ~is_repeated
