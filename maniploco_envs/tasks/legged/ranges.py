"""The ranges that episodes sample from. The presets are the Go1's, and scale with another robot's measures."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import validation
from ...math.compiled import Records
from ...robots.legged import Quadruped
from ...robots.legged_params import CONTROL_RATE

Presets = dict[str, dict[str, Any]]

MAX_DELAY = 0.1  # s
MAX_PAYLOAD = 50  # kg
MAX_HAND_PAYLOAD = 5  # kg
MAX_REMOVED_FRACTION = 0.93  # of the arm base's mass, by a negative payload

_ANGLES = {"p": [-2 * math.pi / 5, 2 * math.pi / 5], "y": [-3 * math.pi / 5, 3 * math.pi / 5]}
OPTIONAL_COMMANDS = ("vy", "height", "pitch")
"""Each is sampled and observed only if it has a range."""
_OPTIONAL = dict.fromkeys(OPTIONAL_COMMANDS) | {"distance": [0, 2], "z": [-0.34, 0.46], "period": 10, "deviation": 0.6}
COMMANDS: Presets = {
    "train": {
        "vx": [0, 0.9],
        "yaw_rate": [-1, 1],
        "l": [0.2, 0.7],
        **_ANGLES,
        "T": [1, 3],
        "hold": 0.5,
        "stand": 0.1,
        "mirror_yaw_rate": False,
        **_OPTIONAL,
    },
    "test": {
        "vx": [0.8, 1],
        "yaw_rate": [0.7, 1],
        "l": [0.6, 0.8],
        **_ANGLES,
        "T": [0.5, 1],
        "hold": 0.5,
        "stand": 0,
        "mirror_yaw_rate": True,
        **_OPTIONAL,
    },
}
_DYNAMICS_TABLE = {
    # name: (train, test, nominal, allowed)
    "payload": ([-0.5, 3], [5, 6], 0, (-0.5, MAX_PAYLOAD)),
    "hand_payload": ([0, 0.1], [0.2, 0.3], 0, (0, MAX_HAND_PAYLOAD)),
    "payload_offset": ([-0.15, 0.15], [-0.2, 0.2], 0, (-0.5, 0.5)),
    "trunk_offset": (0, 0, 0, (-0.5, 0.5)),
    "arm_strength": ([0.7, 1.3], [0.6, 1.4], 1, (0, 1.5)),
    "leg_strength": ([0.9, 1.1], [0.7, 1.3], 1, (0, 1.5)),
    "friction": ([0.25, 1.75], [0.05, 2.5], 1, (0.01, 10)),
}
DYNAMICS = {
    preset: {name: row[column] for name, row in _DYNAMICS_TABLE.items()}
    for column, preset in enumerate(("train", "test", "nominal"))
}

_ALLOWED = {
    "vx": (-3, 3),
    "yaw_rate": (-3, 3),
    "l": (0.01, 1.5),
    "p": (-math.pi / 2, math.pi / 2),
    "y": (-math.pi, math.pi),
    "T": (1 / CONTROL_RATE, 1000),
    "hold": (0, 1000),
    "vy": (-3, 3),
    "height": (0.01, 3),
    "pitch": (-0.7, 0.7),
    "distance": (0, 10),
    "z": (-3, 3),
    **{name: row[-1] for name, row in _DYNAMICS_TABLE.items()},
    "pushes": (0, 10),
    "sensor_noise": (0, 10),
    "action_delay": (0, MAX_DELAY),
}
RANGES = np.dtype(
    [
        *((name, "f8", 2) for name in _ALLOWED),
        ("stand", "f8"),
        ("deviation", "f8"),
        ("period_steps", "i8"),
        *((f"has_{name}", "?") for name in (*OPTIONAL_COMMANDS, "curriculum")),
        ("extremes", "f8"),
        ("contact_faults", "f8"),
        ("mirror_yaw_rate", "?"),
        ("orientation", "i8"),
    ],
    align=True,
)


def _get_allowed_ranges(quadruped: Quadruped) -> dict[str, tuple[float, float]]:
    min_payload = max(_ALLOWED["payload"][0], -MAX_REMOVED_FRACTION * float(quadruped.arm.base.mass))
    return _ALLOWED | {
        "l": (_ALLOWED["l"][0], _ALLOWED["l"][1] * max(1.0, quadruped.scale.arm_length)),
        "height": (quadruped.fallen_height, 1.5 * quadruped.standing_height),
        "payload": (min_payload, MAX_PAYLOAD),
        "hand_payload": (0, MAX_HAND_PAYLOAD if quadruped.arm.links else 0),
    }


def _scale_presets(label: str, presets: Presets, factors: Mapping[str, float], quadruped: Quadruped) -> Presets:
    allowed = _get_allowed_ranges(quadruped)
    scaled = {
        name: preset
        | {key: np.clip(np.multiply(preset[key], factor), *allowed[key]).tolist() for key, factor in factors.items()}
        for name, preset in presets.items()
    }
    return scaled | {"train": validation.resolve_preset(label, getattr(quadruped, label), {"train": scaled["train"]})}


def resolve_commands(
    commands: str | Mapping[str, Any], quadruped: Quadruped, presets: Presets = COMMANDS
) -> dict[str, Any]:
    """Return every entry of the keyword `commands` for this robot."""
    scale = quadruped.scale
    factors = {"l": scale.arm_length, "z": scale.arm_length, "T": max(1.0, 1 / scale.arm_speed)}
    return validation.resolve_preset("commands", commands, _scale_presets("commands", presets, factors, quadruped))


def resolve_dynamics(dynamics: str | Mapping[str, Any], quadruped: Quadruped) -> dict[str, Any]:
    """Return every entry of the keyword `dynamics` for this robot."""
    scale = quadruped.scale
    factors = {"payload": scale.mass, "hand_payload": scale.arm_mass, "payload_offset": scale.height}
    return validation.resolve_preset("dynamics", dynamics, _scale_presets("dynamics", DYNAMICS, factors, quadruped))


def build_ranges(values: Mapping[str, Any], quadruped: Quadruped) -> Records:
    """Return an array of one RANGES record, given a value for each of its fields."""
    ranges = np.zeros(1, RANGES)
    for name, allowed in _get_allowed_ranges(quadruped).items():
        is_absent = name in OPTIONAL_COMMANDS and values[name] is None
        ranges[name] = 0.0 if is_absent else validation.check_interval(name, values[name], *allowed)
    for name in OPTIONAL_COMMANDS:
        ranges[f"has_{name}"] = values[name] is not None
    ranges["has_curriculum"] = values["curriculum"]
    ranges["period_steps"] = round(CONTROL_RATE * validation.check_number("period", values["period"], 0.1, 1e6))
    ranges["stand"] = validation.check_number("stand", values["stand"], 0, 1)
    ranges["deviation"] = validation.check_number("deviation", values["deviation"], 0, math.pi)
    ranges["mirror_yaw_rate"] = validation.check_flag("mirror_yaw_rate", values["mirror_yaw_rate"])
    for name in ("extremes", "contact_faults", "orientation"):
        ranges[name] = values[name]
    return ranges
