"""The metadata that an exported file stores about its robot and its task."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from .. import validation
from ..core.fields import HISTORY
from ..core.task import Task
from ..registry import load_task_class
from ..robots.catalog import DEFAULT_ROBOT
from ..robots.legged_params import BASE_COMMANDS
from ..robots.serialization import serialize_quadruped

FORMAT = 1
TRACKING_TASKS = ("wholebody", "wholebody-terrain")


def build_task(name: str, env_keywords: Mapping[str, Any]) -> Task:
    """Return the task `name` for one environment, with no physics engine, and on flat ground."""
    task_class = load_task_class(name)
    values = {**env_keywords, "terrain": "flat", "curriculum": False}
    option_values = {key: values[key] for key in validation.get_field_names(task_class.Options) if key in values}
    return task_class(task_class.Options(**option_values), 1)


def describe_layout(task: Task, inputs: Collection[str]) -> dict[str, Any]:
    """Return the joint names and the fields of `inputs`, which must match wherever the policy runs."""
    groups, history_fields, width = dict(task.observation_groups), [], 0
    for field in next(iter(groups.values())):
        if (width := width + field.width) <= task.history_width:
            history_fields.append(field)
    groups[HISTORY] = history_fields
    return {
        "joint_names": [joint.name for joint in task.scene.robot.joints],
        "fields": {
            key: [
                {name: value for name, value in each._asdict().items() if name not in ("meaning", "mirror")}
                for each in fields
            ]
            for key, fields in groups.items()
            if key in inputs
        },
    }


def get_command_ranges(task: Task) -> dict[str, tuple[float, float]]:
    """Return (low, high) of each command that a tracking task samples."""
    commands = task.options.resolve_commands()
    ranges = {
        name: validation.check_interval(name, commands[name], -math.inf, math.inf)
        for name in (*BASE_COMMANDS, "l", "p", "y", "T")
        if commands[name] is not None
    }
    if commands["mirror_yaw_rate"]:
        limit = max(map(abs, ranges["yaw_rate"]))
        ranges["yaw_rate"] = -limit, limit
    return ranges


def describe(task: Task, inputs: Collection[str]) -> dict[str, Any]:
    """Return the metadata that a driver needs. A continuous joint has null position limits."""
    joints = task.scene.robot.joints
    is_other_robot = getattr(task.options, "robot", DEFAULT_ROBOT) != DEFAULT_ROBOT
    robot = {"robot_description": serialize_quadruped(task.options.quadruped)} if is_other_robot else {}
    return (
        describe_layout(task, inputs)
        | robot
        | {
            "control_rate": task.scene.control_rate,
            "default_joint_positions": [joint.default for joint in joints],
            "joint_limits": {
                joint.name: {
                    name: value if math.isfinite(value := getattr(joint, name)) else None
                    for name in ("lower", "upper", "speed", "effort")
                }
                for joint in joints
            },
            "gains": {joint.name: {"kp": joint.kp, "kd": joint.kd} for joint in joints if joint.kp},
            "action_scales": task.action_scales,
        }
    )
