"""Registers built-in and user-defined tasks, terms, robots and terrains."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import get_env_id, parse_env_id

from . import validation

if TYPE_CHECKING:
    from .core.task import Task
    from .robots import RobotConfig

DEFAULT_TERM_BOUND = 1e4
MAX_TERM_WIDTH = 100_000
RESERVED_OBSERVATION_KEYS = ("history", "privileged", "controller_action", "head_image", "wrist_image")


class Entry(NamedTuple):
    id: str
    flat_id: str
    summary: str


TASKS: dict[str, Entry] = {}
"""The entries, keyed by the task name that the command line uses."""
_TASK_NAMES: dict[str, str] = {}
"""The task names, keyed by the Dict id of every version."""


def get_flat_id(env_id: str) -> str:
    namespace, stem, version = parse_env_id(env_id)
    return get_env_id(namespace, f"{stem}Flat", version)


def register_task(
    name: str, env_id: str, task: str | type, max_episode_steps: int, summary: str = "", **defaults: Any
) -> None:
    """Register `env_id` and its flat variant. If `name` is registered again, it means the id that came last.

    `task` is a Task subclass, or "module:Class" so that it is imported only when used. `defaults` are this id's
    values of the task's keywords.
    """
    TASKS[name] = entry = Entry(env_id, get_flat_id(env_id), summary)
    _TASK_NAMES[env_id] = name
    for registered_id, flat in ((entry.id, False), (entry.flat_id, True)):
        gym.register(
            registered_id,
            entry_point="maniploco_envs.adapters.env:TaskEnv",
            vector_entry_point="maniploco_envs.adapters.vector:TaskVectorEnv",
            max_episode_steps=max_episode_steps,
            kwargs={"task": task, "flat": flat} | defaults,
        )


def find_task_name(env_id: str) -> str | None:
    """Return the task name for a Dict id of any version, and None for any other id."""
    return _TASK_NAMES.get(env_id)


def find_dict_id(env_id: str) -> str | None:
    """Return the Dict id for a task's Dict or flat id, and None for any other id."""
    return next(
        (registered_id for registered_id in _TASK_NAMES if env_id in (registered_id, get_flat_id(registered_id))), None
    )


def get_default_keywords(env_id: str) -> dict[str, Any]:
    """Return the `defaults` that a task's Dict id was registered with; nothing for any other id."""
    registered = gym.spec(env_id).kwargs if find_task_name(env_id) else {}
    return {key: value for key, value in registered.items() if key not in ("task", "flat")}


def load_task_class(name: str) -> "type[Task]":
    from .core.task import load_task

    return load_task(gym.spec(TASKS[validation.check_choice("task", name, TASKS)].id).kwargs["task"])


def register_reward_term(task: str, name: str, stream: str, value: Callable[[Any], Any]) -> None:
    """Add a reward term to a task. It has no effect until the keyword `reward_weights` gives it a weight.

    Args:
        task: The task's name, such as "wholebody".
        name: The term's name.
        stream: "manipulation" or "locomotion".
        value: Takes the task's signals, each with one row per environment, and returns (num_envs,).
    """
    from .core.rewards import FLOOR, STREAMS, RewardTerm

    task_class = load_task_class(task)
    built_in = {FLOOR, *task_class.built_in_reward_names, *getattr(task_class, "reward_terms", ())}
    _check_term("reward", name, value, built_in)
    term = RewardTerm(validation.check_choice("stream", stream, STREAMS), 0.0, value)
    task_class.registered_rewards = {**task_class.registered_rewards, name: term}


def register_observation_term(
    task: str, name: str, value: Callable[[Any], Any], width: int, bound: float = DEFAULT_TERM_BOUND
) -> None:
    """Add an observation key to a task. It appears where the keyword `observation_terms` names it.

    Args:
        task: The task's name, such as "wholebody".
        name: The term's name, and the key.
        value: Takes the task's signals, each with one row per environment, and returns (num_envs, width).
        width: The number of values.
        bound: Values are clipped to ±bound.
    """
    from .core.terms import ObservationTerm

    task_class = load_task_class(task)
    _check_term(
        "observation", name, value, {*task_class.groups, *task_class.registered_commands, *RESERVED_OBSERVATION_KEYS}
    )
    width = validation.check_integer("width", width, 1, MAX_TERM_WIDTH)
    term = ObservationTerm(value, width, validation.check_number("bound", bound, 1e-9, 1e30))
    task_class.registered_observations = {**task_class.registered_observations, name: term}


def register_termination_term(task: str, name: str, value: Callable[[Any], Any]) -> None:
    """Add a termination to a task. It applies where the keyword `termination_terms` names it.

    Args:
        task: The task's name, such as "wholebody".
        name: The term's name. `info["termination/<name>"]` reports it.
        value: Takes the task's signals, each with one row per environment, and returns (num_envs,) booleans.
    """
    task_class = load_task_class(task)
    _check_term("termination", name, value, task_class.termination_terms)
    task_class.registered_terminations = {**task_class.registered_terminations, name: value}


def register_command_term(
    task: str, name: str, sample: Callable[[Any], Any], width: int, period: float, bound: float = DEFAULT_TERM_BOUND
) -> None:
    """Add a command to a task: a signal and an observation key. It applies where the keyword `command_terms` names it.

    Args:
        task: The task's name, such as "wholebody".
        name: The term's name, which is the signal's and the key's.
        sample: Takes a NumPy generator, and returns one environment's (width,) values.
        width: The number of values.
        period: The seconds between draws. Each episode starts with one.
        bound: Observed values are clipped to ±bound.
    """
    from .core.terms import CommandTerm

    task_class = load_task_class(task)
    _check_term(
        "command", name, sample, {*task_class.groups, *task_class.registered_observations, *RESERVED_OBSERVATION_KEYS}
    )
    term = CommandTerm(
        sample,
        validation.check_integer("width", width, 1, MAX_TERM_WIDTH),
        validation.check_number("period", period, 1e-6, 1e9),
        validation.check_number("bound", bound, 1e-9, 1e30),
    )
    task_class.registered_commands = {**task_class.registered_commands, name: term}


def register_event_term(task: str, name: str, randomize: Callable[[Any, Any], None]) -> None:
    """Add a randomization of new episodes to a task. It applies where the keyword `event_terms` names it.

    Args:
        task: The task's name, such as "wholebody".
        name: The term's name.
        randomize: Takes one environment's setup record and a NumPy generator, and edits the record in place.
    """
    task_class = load_task_class(task)
    _check_term("event", name, randomize, ())
    task_class.registered_events = {**task_class.registered_events, name: randomize}


def _check_term(kind: str, name: str, function: Any, built_in_names: Collection[str]) -> None:
    if not (isinstance(name, str) and name):
        raise ValueError(f"a {kind} term's name must be a non-empty string, not {name!r}")
    if name in built_in_names:
        raise ValueError(f"the task already has the {kind} term {name!r}; choose another name")
    if not callable(function):
        raise ValueError(f"the {kind} term {name!r} must be a function, not {function!r}")


def register_robot(name: str, config: "RobotConfig") -> None:
    """Make `robot=name` valid on the legged tasks. It reads the model at once, and raises ValueError for a defect."""
    from .robots import RobotConfig, catalog
    from .robots.legged import Quadruped

    if name == catalog.DEFAULT_ROBOT:
        raise ValueError(f"{name!r} is the built-in robot, which stored policies were trained on; choose another name")
    if not isinstance(config, RobotConfig | Quadruped):
        raise ValueError(f"the robot {name!r} must be a RobotConfig, not {config!r}")
    catalog.get_quadruped(config)
    catalog.ROBOTS[name] = config


def register_terrain(name: str, heights: Any, cell_size: float) -> None:
    """Make `terrain=name` valid on the legged tasks.

    Args:
        name: The terrain's name.
        heights: A 2D array in metres, centred on the origin. Rows run along y, and columns along x. It is copied.
        cell_size: The distance between samples, in metres.
    """
    from .terrains import terrain
    from .terrains.height_field import create_height_field

    if not (isinstance(name, str) and name):
        raise ValueError(f"a terrain's name must be a non-empty string, not {name!r}")
    if name in (*terrain.PARAMETERS, terrain.MIXED):
        raise ValueError(f"{name!r} is a built-in terrain; choose another name")
    terrain.FIELDS[name] = create_height_field(heights, cell_size)
