"""Finds how a tracking policy was trained: its action mode, its gait and the commands that it follows."""

from collections.abc import Mapping
from typing import Any

from .. import validation
from ..math.compiled import Records
from ..registry import find_task_name, get_default_keywords, load_task_class
from ..robots.legged_params import set_action_mode
from ..tasks.legged.command_filter import build_base_limits
from ..tasks.legged.observations import CONTROLLER_ACTION, OPTIONAL_GROUPS, WORLD_GOAL
from ..tasks.legged.options import LeggedOptions
from ..tasks.legged.task import list_optional_keys

POLICY_KEYWORDS = ("controller", "arm_action", "robot", "commands", "goal_frame", "gait_frequency_scale")


def describe_policy(policy: Any, env_params: Records) -> tuple[Records, set[str]]:
    """Return the robot's parameters as `policy` expects them, and the optional observation keys that it reads.

    A policy that does not record its task is taken to be trained like the environment, as far as its inputs allow.
    """
    params = env_params.copy()
    if options := _find_options(policy):
        ranges = options.build_ranges()
        keys = list_optional_keys(options, ranges)
        controller, arm_action = options.controller, options.arm_action
        params["base_limits"] = build_base_limits(ranges[0], params["standing_height"][0], is_widened=True)
        params["gait_frequency"] *= options.gait_frequency_scale / params["gait_frequency_scale"]
    else:
        keys = set(getattr(policy, "observation_space", ["arm_hint"]))
        controller = "residual" if CONTROLLER_ACTION in keys else "observe" if "arm_hint" in keys else "none"
        arm_action = "position" if params["is_arm_action_position"][0] else "delta"
    set_action_mode(params, controller, arm_action)
    params["has_world_goal"] = WORLD_GOAL in keys
    return params, keys & OPTIONAL_GROUPS.keys()


def _find_options(policy: Any) -> LeggedOptions | None:
    """Return the options of the policy's run, or of the environment that its model was built for."""
    keywords: Mapping[str, Any]
    if hasattr(policy, "env_kwargs") and hasattr(policy, "config"):
        env_id, keywords = policy.config.env_id, validation.merge_tables(policy.config.train_env, policy.env_kwargs)
    elif description := getattr(policy, "env_description", None):
        env_id, keywords = description["id"], description["keywords"]
    else:
        return None
    if (name := find_task_name(env_id)) is None or not issubclass(
        options_class := load_task_class(name).Options, LeggedOptions
    ):
        return None
    keywords = {**get_default_keywords(env_id), **keywords}
    return options_class(**{key: keywords[key] for key in POLICY_KEYWORDS if key in keywords})
