"""Applies a config's values, which are given by joint-name pattern, to a tree of links."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from .. import validation
from .config import JointValues, MotorConfig
from .model import Joint
from .tree import Tree

MOTOR_ATTRIBUTES = {"kp": "kp", "kd": "kd", "armature": "armature", "effort_limit": "effort", "velocity_limit": "speed"}
MAX_VALUE = 1e6


def get_joints(tree: Tree) -> dict[str, Joint]:
    return {link.joint.name: link.joint for link in tree.values() if link.joint}


def match_patterns(
    label: str, values: JointValues, joint_names: Collection[str], limb_names: Collection[str], low: float
) -> dict[str, float]:
    """Return the value of each joint that `values` covers, which must be at least `low`.

    Patterns are matched against `joint_names`. A single number applies to `limb_names`.
    """
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        return dict.fromkeys(limb_names, validation.check_number(label, values, low, MAX_VALUE))
    matches = {pattern: _find_matches(label, pattern, joint_names) for pattern in values}
    chosen: dict[str, str] = {}
    for pattern in sorted(values, key=lambda each: len(matches[each])):
        validation.check_number(f"{label}[{pattern!r}]", values[pattern], low, MAX_VALUE)
        for name in matches[pattern]:
            other = chosen.setdefault(name, pattern)
            if len(matches[other]) == len(matches[pattern]) and values[other] != values[pattern]:
                raise ValueError(f"the {label} patterns {other!r} and {pattern!r} give {name!r} different values")
    return {name: float(values[pattern]) for name, pattern in chosen.items()}


def _find_matches(label: str, pattern: str, joint_names: Collection[str]) -> list[str]:
    if pattern in joint_names:
        return [pattern]
    try:
        matches = [name for name in joint_names if re.fullmatch(pattern, name)]
    except (re.error, TypeError) as error:
        raise ValueError(f"the {label} pattern {pattern!r} is not a regular expression: {error}") from None
    if not matches:
        raise ValueError(f"the {label} pattern {pattern!r} matches no whole joint name of: {', '.join(joint_names)}")
    return matches


def set_joint_values(tree: Tree, attribute: str, values: Mapping[str, float]) -> Tree:
    return {
        name: link.with_joint(**{attribute: values[link.joint.name]})
        if link.joint and link.joint.name in values
        else link
        for name, link in tree.items()
    }


def apply_motor_config(
    tree: Tree, config: MotorConfig, joint_names: Collection[str], limb_names: Collection[str]
) -> Tree:
    for label, attribute in MOTOR_ATTRIBUTES.items():
        low = 0.0 if label == "armature" else 1e-6
        tree = set_joint_values(
            tree, attribute, match_patterns(label, getattr(config, label), joint_names, limb_names, low)
        )
    return tree


def apply_default_positions(tree: Tree, positions: Mapping[str, float], leg_joint_names: Collection[str]) -> Tree:
    """Set each joint's default. An unmatched one takes the position nearest to 0, unless it is in a leg."""
    joints, defaults = get_joints(tree), {}
    for name, joint in joints.items():
        if name in positions or name in leg_joint_names:
            label = f"default_joint_pos of {name!r}" + " (no pattern matches it)" * (name not in positions)
            defaults[name] = validation.check_number(label, positions.get(name, 0.0), joint.lower, joint.upper)
        else:
            defaults[name] = min(max(0.0, joint.lower), joint.upper)
    for name, joint in joints.items():
        if joint.mimic_joint in defaults and name not in positions:
            offset, multiplier = joint.mimic_coefficients
            defaults[name] = offset + multiplier * defaults[str(joint.mimic_joint)]
    return set_joint_values(tree, "default", defaults)


def check_controllable(joint: Joint, limb: str) -> None:
    """Raise ValueError unless `joint` can be one of the motors of `limb`."""
    label = f"the joint {joint.name!r} of {limb}"
    if joint.is_prismatic:
        raise ValueError(f"{label} is prismatic; the legs and the arm need hinges")
    if joint.mimic_joint:
        raise ValueError(f"{label} mimics {joint.mimic_joint!r}; the legs and the arm need independent joints")
    if joint.lower == joint.upper:
        raise ValueError(f"{label} cannot move: its limits lower and upper are both {joint.lower:g}")
    for name, setting in (("effort", "effort_limit"), ("speed", "velocity_limit")):
        if getattr(joint, name) == 0:
            raise ValueError(f'{label} has {setting.removesuffix("_limit")}="0"; correct the file, or set {setting}')


def cap_speed(joint: Joint, default: float, maximum: float = math.inf) -> Joint:
    """Use `default` if the model gives no speed limit, or a placeholder above `maximum`."""
    return joint if math.isfinite(joint.speed) and joint.speed <= maximum else replace(joint, speed=default)
