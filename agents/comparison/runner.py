"""Trains algorithms × seeds on one task at an equal budget, scores each final checkpoint in PyBullet, and reports.

Run it again to continue: the runs in results.json are kept, and unfinished ones resume.
"""

import dataclasses
import json
import multiprocessing
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

from maniploco_envs import validation
from maniploco_envs.registry import find_task_name
from maniploco_envs.validation import Count, Engine, UsageError

from ..imports import import_user_modules
from ..inference.baselines import ControllerAgent, build_untrained_agent
from ..inference.evaluation import evaluate
from ..inference.loading import load
from ..interrupts import defer_interrupts
from ..runs.checkpoint import Checkpoint
from ..runs.config import CONTROLLER, Config, resolve
from ..runs.directory import Run
from ..runs.files import write_atomically
from ..runs.results import format_command, save_results
from ..training.environments import get_env_keywords
from ..training.external import import_algorithm
from ..training.trainer import check_same_config, train
from . import paper_measures
from .report import format_table, plot_curves, summarize_runs

UNLIMITED_STEPS = 10**12
SCORING_SEED = 1_000_000
SCORES_FILE_NAME = "scores.json"
UNTRAINED = "untrained"
BASELINES = (CONTROLLER, UNTRAINED)


@validation.validated_dataclass
class Comparison:
    """The options of `maniploco compare`."""

    task: str
    algos: Sequence[str]
    seeds: Count
    steps: int | None
    minutes: float | None
    engine: Engine | None
    episodes: Count
    paper_measures: bool
    out: Path
    config: str | None
    ray_address: str | None
    imports: Sequence[str]
    env: dict[str, Any]

    def __post_init__(self) -> None:
        if not self.algos:
            raise UsageError("--algos needs one or more names")
        if self.steps is not None and self.minutes is not None:
            raise UsageError("--minutes is not allowed with --steps")


def get_scoring_terms(options: Comparison) -> dict[str, Any]:
    return {"episodes": options.episodes, "paper_measures": options.paper_measures}


def train_and_score(config: Config, options: Comparison, directory: Path) -> None:
    import_user_modules(options.imports)
    steps = train(config, directory, resume=True, trusted_algo=config.algo).steps
    agent = load(directory, config.algo)
    scores = evaluate(agent, options.episodes, SCORING_SEED)
    if options.paper_measures:
        scores |= paper_measures.compute_measures(agent, directory, options.episodes, SCORING_SEED)
    is_privileged = get_env_keywords(config, import_algorithm(config, config.algo)).get("privileged", False)
    record = {"scores": scores, "actor_inputs": sorted(agent.shapes), "critic_is_privileged": is_privileged}
    write_atomically(
        directory / SCORES_FILE_NAME, json.dumps(record | {"steps": steps} | get_scoring_terms(options)).encode()
    )


def has_current_scores(run: Run, options: Comparison) -> bool:
    """Return whether the run's scores are those of its checkpoint, under this command's terms."""
    if not ((run.path / SCORES_FILE_NAME).exists() and run.checkpoint.exists()):
        return False
    stored = json.loads((run.path / SCORES_FILE_NAME).read_text())
    expected = get_scoring_terms(options) | {"steps": Checkpoint.read(run.checkpoint).steps}
    return all(stored.get(key) == value for key, value in expected.items())


def score_baseline(config: Config, episodes: int) -> dict[str, Any]:
    """Score the controller, or the initial network of the task's default algorithm."""
    agent: Any = ControllerAgent(config) if config.algo == CONTROLLER else build_untrained_agent(config)
    scores = evaluate(agent, episodes, SCORING_SEED)
    inputs = {"actor_inputs": sorted(agent.shapes), "critic_is_privileged": False}
    return {"scores": scores, **inputs, "steps": 0, "seconds": 0, "config": dataclasses.asdict(config), "curve": []}


def run_in_subprocess(work: Callable[[Path], None], directory: Path) -> None:
    """Call `work(directory)` in a subprocess, so that one run's crash does not end the comparison."""
    # A KeyboardInterrupt inside the pool's shutdown would hang it.
    stop = threading.Event()
    with defer_interrupts(stop), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        future = process.submit(work, directory)
        while not future.done():
            if stop.wait(0.1):
                for child in multiprocessing.active_children():
                    child.terminate()  # which makes a run save
                break
    if stop.is_set():
        raise KeyboardInterrupt
    future.result()


def complete_run(config: Config, options: Comparison, worker: Callable[..., None]) -> dict[str, Any]:
    """Train and score `config` unless its scores are current, and return its record or its error."""
    run = Run(options.out / re.sub(r"[^\w.-]", "_", config.algo) / f"seed-{config.seed}")
    name = {"algo": config.algo, "seed": config.seed, "command": format_command()}
    try:
        if config.algo in BASELINES:
            return name | score_baseline(config, options.episodes)
        if run.record.exists():
            check_same_config(run, config)
        if not has_current_scores(run, options):
            print("{algo}, seed {seed}".format(**name), file=sys.stderr)
            worker(partial(train_and_score, config, options), run.path)
    except Exception as error:  # an external agent may raise anything
        return name | {"error": f"{type(error).__name__}: {error}"}
    progress = run.read_progress()
    return {
        **name,
        **json.loads((run.path / SCORES_FILE_NAME).read_text()),
        "seconds": round(Checkpoint.read(run.checkpoint).notes["seconds"], 1),
        "versions": json.loads(run.record.read_text())["versions"],
        "config": dataclasses.asdict(config),
        "curve": [[row["step"], row["seconds"], row["episode/return"]] for row in progress if "episode/return" in row],
    }


def complete_runs(configs: list[Config], options: Comparison) -> Iterator[dict[str, Any]]:
    if not options.ray_address:
        yield from (complete_run(config, options, run_in_subprocess) for config in configs)
        return
    from ..cluster.connection import connected

    with connected(options.ray_address), ThreadPoolExecutor(len(configs) or 1) as threads:
        from ..cluster.runs import run_on_cluster

        futures = [threads.submit(complete_run, config, options, run_on_cluster) for config in configs]
        yield from (future.result() for future in as_completed(futures))


def read_stored_runs(path: Path, terms: dict[str, Any], configs: list[Config]) -> dict[tuple[str, int], dict[str, Any]]:
    """Return the stored runs by (algo, seed). Raise UsageError if their task, budget or scoring differs."""
    stored: Any = json.loads(path.read_text()) if path.exists() else {"terms": terms, "runs": []}
    runs = {(run["algo"], run["seed"]): run for run in stored["runs"]}
    pairs = [(stored["terms"], terms)]
    pairs += [(runs[key]["config"], vars(each)) for each in configs if (key := (each.algo, each.seed)) in runs]
    for old, new in pairs:
        for name in (name for name in new if old.get(name, new[name]) != new[name]):
            raise UsageError(
                f"{path.parent} holds runs with {name} = {old[name]!r}, not {new[name]!r}; choose another --out"
            )
    return runs


def adopt_stored_presets(path: Path, train_env: Any, configs: list[Config]) -> tuple[Any, list[Config]]:
    """Return the training task and the configs to continue a comparison with, whatever the presets now say."""
    results = json.loads(path.read_text())
    stored = {run["algo"]: run["config"] for run in results["runs"]}
    train_env = results["terms"].get("train_env", next((each["train_env"] for each in stored.values()), train_env))
    presets = {
        algo: {key: config[key] for key in ("train_env", "settings", "num_envs")} for algo, config in stored.items()
    }
    return train_env, [
        dataclasses.replace(each, **presets.get(each.algo, {"train_env": train_env})) for each in configs
    ]


def resolve_configs(options: Comparison) -> tuple[Config, list[Config]]:
    """Return the config of the task's default algorithm, and that of each run."""
    given: dict[str, Any] = {"engine": options.engine, "env": options.env, "minutes": options.minutes}
    default_config = resolve(
        options.task, options.config, steps=UNLIMITED_STEPS if options.minutes else options.steps, **given
    )
    given |= {"engine": default_config.engine, "steps": default_config.steps}
    configs = [  # all train on the task of the default algorithm, whatever their own presets would add to it
        dataclasses.replace(default_config, algo=algo, seed=seed)
        if algo in BASELINES
        else dataclasses.replace(
            resolve(options.task, options.config, algo=algo, seed=seed, **given), train_env=default_config.train_env
        )
        for seed in range(options.seeds)
        for algo in dict.fromkeys(options.algos)
        if algo != CONTROLLER or seed == 0  # it has no randomness
    ]
    return default_config, configs


def run_comparison(options: Comparison) -> list[dict[str, Any]]:
    """Complete the comparison in `options.out`, print its table, and return the runs that failed."""
    default_config, configs = resolve_configs(options)
    if options.paper_measures and find_task_name(default_config.env_id) != "wholebody":
        raise UsageError("--paper-measures is for the task wholebody")
    terms = {key: getattr(default_config, key) for key in ("env_id", "env", "train_env", "engine", "steps", "minutes")}
    terms |= get_scoring_terms(options)

    with Run(options.out).locked():
        if (path := options.out / "results.json").exists() and not options.config:
            terms["train_env"], configs = adopt_stored_presets(path, terms["train_env"], configs)
        runs, failures = read_stored_runs(path, terms, configs), []
        stored = json.loads(path.read_text()) if path.exists() else {}
        commands = [*stored.get("commands", [stored["command"]] if stored else []), format_command()]
        write_results = partial(save_results, path, commands=list(dict.fromkeys(commands)), terms=terms)
        if not stored:
            write_results(runs=[], failures=[], iqm={})
        for outcome in complete_runs([each for each in configs if (each.algo, each.seed) not in runs], options):
            if "error" in outcome:
                failures.append(outcome)
            else:
                runs[outcome["algo"], outcome["seed"]] = outcome
            write_results(runs=list(runs.values()), failures=failures, iqm=summarize_runs(list(runs.values())))
        if finished := list(runs.values()):
            print(text := format_table(finished))
            write_atomically(options.out / "table.md", text.encode())
            plot_curves(finished, options.out / "curves.png", by_time=bool(options.minutes))
    return failures
