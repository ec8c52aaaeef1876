"""What a run trains, and how: a preset, then a config file, then the command line, merged in that order."""

import importlib
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym

from maniploco_envs import TASKS, validation
from maniploco_envs.registry import find_dict_id, find_task_name, get_default_keywords
from maniploco_envs.validation import ENGINES, Bounds, Engine, UsageError, merge_tables

from . import inheritance

PRESET_DIRECTORY = Path(__file__).parents[1] / "configs"
GENERAL_PRESETS = PRESET_DIRECTORY / "any.toml"
ALGORITHMS = {
    "unified-ppo": "maniploco_agents:UnifiedPPO",
    "ppo": "stable_baselines3:PPO",
    "a2c": "stable_baselines3:A2C",
    "td3": "stable_baselines3:TD3",
    "sac": "stable_baselines3:SAC",
    "pg": "maniploco_agents:PolicyGradient",
    "command-ppo": "maniploco_agents.algorithms.hierarchical.algorithm:CommandPPO",
    "dagger": "maniploco_agents.algorithms.dagger:DAgger",
    "appo": "maniploco_agents.algorithms.appo:APPO",
}
CONTROLLER = "controller"
"""The name of the baseline that runs the model-based controller alone."""
FROM_SCRATCH = "from_scratch"
"""A preset's table of this name applies only under controller="none"."""
TABLES = ("env", "train_env", "settings")
PER_ALGORITHM_KEYS = ("settings", "num_envs")
MAX_CONFIG_BYTES = 1_000_000


@validation.validated_dataclass
class Config:
    env_id: str
    algo: str
    """The preset's name, or "package:Class"."""
    algorithm: str
    """A key of ALGORITHMS, or "package:Class"."""
    engine: Engine = "pybullet"
    steps: Annotated[int, Bounds(1)] = 1_000_000
    minutes: Annotated[float, Bounds(0.001)] | None = None
    """Stops the run early."""
    seed: Annotated[int, Bounds(0, 2**32 - 1)] = 0
    num_envs: Annotated[int, Bounds(1)] = 16
    env: dict[str, Any] = field(default_factory=dict)
    """Keywords that define the task, in training and in evaluation."""
    train_env: dict[str, Any] = field(default_factory=dict)
    """Keywords for training alone, such as a curriculum. `env` overrides them."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The algorithm's keywords."""
    eval_every: Annotated[int, Bounds(0)] | None = None
    """The steps between evaluations. With 0 there are none, and with None they take a few percent of the time."""
    eval_episodes: Annotated[int, Bounds(1)] = 20
    init_from: str | None = None
    """The policy whose weights the run starts from."""

    def __post_init__(self) -> None:
        # Gymnasium would import what these name, and a run's files must never choose code to import.
        if ":" in self.env_id or "task" in self.env | self.train_env:
            raise UsageError(
                "a run names its environment by a registered id alone, with no module and no 'task' keyword"
            )

    def get_budget_fraction(self, steps: float, seconds: float) -> float:
        """Return the spent fraction of whichever budget runs out first."""
        return min(1.0, max(steps / self.steps, seconds / 60 / self.minutes if self.minutes else 0.0))

    @property
    def is_external(self) -> bool:
        return self.algorithm not in ALGORITHMS

    @property
    def training_keywords(self) -> dict[str, Any]:
        """The task's keywords during training."""
        return merge_tables(self.train_env, self.env)


class Presets(NamedTuple):
    default: str
    shared: dict[str, Any]
    """Applies to every algorithm, external ones included, so that all train on one task."""
    by_name: dict[str, Any]


def find_env(task: str) -> str:
    """Return the id for a task name or an id. A flat id gives its Dict id; each algorithm gets the form it needs."""
    module, _, task = task.rpartition(":")
    if module:
        importlib.import_module(module)
    if task in TASKS:
        return TASKS[task].id
    if dict_id := find_dict_id(task):
        return dict_id
    if task not in gym.registry:
        validation.check_choice("task", task, TASKS)
    return task


def extract_machine_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """Move `engine` and `num_workers` out of the table `env`: they concern training, and do not define the task."""
    moved = {key: dict(value) if key in ("env", "train_env") else value for key, value in values.items()}
    for table in ("train_env", "env"):
        if "engine" in moved.get(table, {}):
            moved["engine"] = moved[table].pop("engine")
    if "num_workers" in moved.get("env", {}):
        moved.setdefault("train_env", {})["num_workers"] = moved["env"].pop("num_workers")
    return moved


def _parse_number(text: str) -> float:
    """Parse an integer in exponent notation, such as 1e6, as an int. TOML would make it a float."""
    return int(value) if (value := float(text)).is_integer() and "e" in text.lower() else value


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is too large for a config: the limit is {MAX_CONFIG_BYTES:,} bytes")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=_parse_number)
    except ValueError as error:
        raise UsageError(f"{path} is not a TOML file in UTF-8: {error}") from None


def read_presets(env_id: str) -> Presets:
    """Return the general presets, merged with those of the file whose `tasks` has this id's task name."""
    tables = read_toml(GENERAL_PRESETS)
    for specific in map(read_toml, sorted(PRESET_DIRECTORY.glob("*.toml"))):
        if find_task_name(env_id) in specific.pop("tasks", ()):
            tables = merge_tables(tables, specific)
    return Presets(tables.pop("default"), tables.pop("every", {}), tables)


def _expand_preset(presets: Presets, name: str, engine: str, is_from_scratch: bool) -> dict[str, Any]:
    """Return the values of the preset `name`, or of the external algorithm `name`."""

    def select(table: Mapping[str, Any]) -> dict[str, Any]:
        values = _select_engine(table, engine)
        from_scratch = values.pop(FROM_SCRATCH, {})
        return merge_tables(values, _select_engine(from_scratch, engine)) if is_from_scratch else values

    own = select(presets.by_name.get(name, {}))
    if parent := own.pop("extends", None):
        return merge_tables(_expand_preset(presets, parent, engine, is_from_scratch), own)
    return merge_tables({"algorithm": name} | select(presets.shared), own)


def _select_engine(values: Mapping[str, Any], engine: str) -> dict[str, Any]:
    """A table named after an engine applies only on that engine. That of MuJoCo also applies on MuJoCo Warp."""
    selected = {key: value for key, value in values.items() if key not in ENGINES}
    return merge_tables(
        merge_tables(selected, values.get(validation.get_cpu_engine(engine), {})), values.get(engine, {})
    )


def _check_keys(values: Mapping[str, Any], valid_keys: set[str], algorithms: set[str]) -> None:
    for key, value in values.items():
        if key in algorithms or (algorithms and ":" in key):
            _check_keys(validation.check_table(key, value), {*PER_ALGORITHM_KEYS, *ENGINES}, set())
            continue
        validation.check_choice("config key", key, valid_keys | algorithms)
        if key in TABLES:
            validation.check_table(key, value)
        elif key in ENGINES:
            _check_keys(validation.check_table(key, value), valid_keys - {*ENGINES, "engine", "algo"}, set())
            if "engine" in extract_machine_keywords(value):
                raise UsageError(f"the table [{key}] applies once the engine is chosen, so it cannot set engine")


def resolve(task: str, config: str | Path | None = None, source: Config | None = None, **overrides: Any) -> Config:
    """Return the config of a new run.

    Args:
        task: A task name or a registered id.
        config: A TOML file, or a preset's name.
        source: The config of the policy `init_from`. Its values replace the preset's.
        **overrides: Fields of Config. None means not given.
    """
    env_id = source.env_id if source and task == find_task_name(source.env_id) else find_env(task)
    presets = read_presets(env_id)
    given = {key: value for key, value in overrides.items() if value is not None}
    if "engine" in given.get("env", {}):
        raise UsageError("choose the engine with --engine, not with --env")
    from_file: dict[str, Any] = (
        {} if config is None else {"algo": config} if config in presets.by_name else read_toml(Path(config))
    )
    _check_keys(
        from_file,
        {*validation.get_field_names(Config), *ENGINES} - {"env_id", "algorithm", "init_from"},
        set(presets.by_name),
    )
    from_file = extract_machine_keywords(from_file)

    default_algo = presets.default
    if source:
        default_algo = source.algorithm if source.algorithm in presets.by_name or source.is_external else source.algo
    algo = str(given.get("algo") or from_file.get("algo", default_algo))
    _check_algo(algo, "algo" in given, task, presets)
    preset_engine = source.engine if source else presets.by_name.get(algo, {}).get("engine", Config.engine)
    engine = given.get("engine") or from_file.get("engine") or preset_engine
    validation.check_choice("engine", engine, ENGINES)
    general = {key: value for key, value in from_file.items() if key not in presets.by_name and ":" not in key}
    chosen = merge_tables(_select_engine(general, engine), _select_engine(from_file.get(algo, {}), engine))
    chosen = merge_tables(chosen, given)

    preset_env = _expand_preset(presets, algo, engine, False).get("env", {})
    if source:
        preset_env = inheritance.inherit_task_keywords(vars(source), env_id)
    task_keywords = get_default_keywords(env_id) | preset_env | chosen.get("env", {})
    preset = _expand_preset(presets, algo, engine, task_keywords.get("controller") == "none")
    if source:
        if preset["algorithm"] != source.algorithm:
            raise UsageError(f"the policy of --init-from is one of {source.algorithm}, so {algo} cannot continue it")
        preset = inheritance.inherit_preset(preset, vars(source), env_id, engine)
        inheritance.check_same_actions(vars(source), env_id, task_keywords)
    if (chosen.get("train_env", {}) | task_keywords).get("reward", "shaped") != "shaped":
        preset.get("train_env", {}).pop("reward_weights", None)  # they name the shaped reward's terms
    if "robot" in task_keywords and not _has_arm(task_keywords["robot"]):
        preset = _remove_arm_entries(preset)
    values = extract_machine_keywords(merge_tables(preset, chosen))
    if {*inheritance.ACTION_KEYWORDS} & values.get("train_env", {}).keys():
        raise UsageError("controller and arm_action define what an action means; set them in env, not in train_env")
    for name in {"seed", "device"} & values.get("settings", {}).keys():
        raise UsageError(f"choose the {name} with --{name}, not in the config's settings")
    values.update(env_id=env_id, algo=algo, engine=engine)
    return Config(**values)


def _has_arm(robot: Any) -> bool:
    from maniploco_envs.robots.catalog import get_quadruped  # slow to import

    return bool(get_quadruped(robot).arm.links)


def _remove_arm_entries(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a preset without its values for the arm's action, its reward stream and its reward terms."""
    return {
        key: _remove_arm_entries(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if key not in ("arm", "manipulation") and not key.startswith(("hand_", "arm_"))
    }


def _check_algo(algo: str, is_from_user: bool, task: str, presets: Presets) -> None:
    if algo == CONTROLLER:
        command = shlex.join(["maniploco", "eval", task, "--algo", algo])
        raise UsageError(f"the baseline {algo!r} has nothing to train; score it with: {command}")
    if ":" not in algo:
        validation.check_choice("algorithm", algo, presets.by_name)
    elif not is_from_user:
        raise UsageError(
            f"the config names an external agent; pass --algo {shlex.quote(algo)} to allow its code to run"
        )
