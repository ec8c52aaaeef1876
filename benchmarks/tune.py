"""Searches an algorithm's settings with Ray Tune, and writes the best as a file for --config.

SPACE is a TOML file with one line per setting: learning_rate = { loguniform = [1e-4, 3e-3] }, or uniform, or choice.
The first trial is the unchanged preset, and the others are seeded samples.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maniploco_agents.cli.arguments import EnvOption, merge_env_option, run_script
from maniploco_agents.cluster.connection import connected, limit_to_one_core
from maniploco_agents.runs.config import Config, read_toml, resolve
from maniploco_agents.runs.files import write_atomically
from maniploco_agents.runs.results import save_results
from maniploco_envs import validation
from maniploco_envs.validation import Engine, merge_tables

TUNING_SEED = 5000  # neither a run's seed nor a scoring seed of compare.py


def run_trial(sampled: dict[str, Any], base: Config, episodes: int) -> dict[str, float]:
    import maniploco_agents
    from maniploco_agents.training.trainer import train

    limit_to_one_core()
    with tempfile.TemporaryDirectory() as directory:
        train(
            replace(base, settings=merge_tables(base.settings, sampled["settings"])),
            Path(directory),
            trusted_algo=base.algo,
        )
        agent = maniploco_agents.load(directory, base.algo)
        return maniploco_agents.evaluate(agent, episodes, TUNING_SEED, engine=base.engine)


def sample_space(space: Any, trials: int, rng: np.random.Generator, name: str = "the space") -> list[Any]:
    """Return a Latin hypercube sample, so that even a few `trials` cover each range. Tables may be nested."""
    if not (isinstance(space, dict) and space):
        raise ValueError(f"{name} must look like {{ uniform = [low, high] }} or {{ choice = [a, b, c] }}")
    if not isinstance(values := next(iter(space.values())), list):
        columns = [sample_space(entry, trials, rng, key) for key, entry in space.items()]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    kind = validation.check_choice(f"distribution for {name}", " and ".join(space), ("choice", "uniform", "loguniform"))
    quantiles = (rng.permutation(trials) + rng.random(trials)) / trials
    if kind == "choice":
        choices = validation.check_integer(f"the number of choices for {name}", len(values), 1)
        return [values[int(quantile * choices)] for quantile in quantiles]
    low, high = validation.check_interval(name, values, -1e12 if kind == "uniform" else 1e-12, 1e12)
    sampled = low + quantiles * (high - low) if kind == "uniform" else low * (high / low) ** quantiles
    return [float(f"{value:.3g}") for value in sampled]


def main(
    task: str,
    space: Path,
    /,
    algo: str | None = None,
    trials: int = 16,
    steps: int | None = None,
    engine: Engine | None = None,
    episodes: int = 50,
    out: Path = Path("runs/tuning"),
    ray_address: str | None = None,
    env: EnvOption = (),
) -> None:
    """Run the search.

    Args:
        steps: For each trial; by default, the preset's.
        episodes: For each trial's mean return.
        out: A new directory.
        ray_address: HOST:PORT; by default, a private cluster on this machine.
    """
    base = resolve(task, algo=algo, steps=steps, engine=engine, seed=TUNING_SEED, env=merge_env_option(env))
    if out.exists() and any(out.iterdir()):
        raise FileExistsError(f"{out} is not empty; choose another --out")
    validation.check_integer("trials", trials, 1, 10_000)
    samples = sample_space(read_toml(space), trials - 1, np.random.default_rng(TUNING_SEED))
    with connected(ray_address), tempfile.TemporaryDirectory() as storage:
        import tomli_w
        from ray import tune

        # RLlib starts its runner in a trial's second bundle, and a bundle must ask for something.
        one_core = tune.PlacementGroupFactory([{"CPU": 1}, {"memory": 1}], strategy="STRICT_PACK")
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(run_trial, base=base, episodes=episodes), one_core),
            param_space={"settings": tune.grid_search([{}, *samples])},
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
        outcomes = [
            {
                "settings": each.config["settings"],
                "return": each.metrics.get("return"),
                "error": each.error and repr(each.error)[-500:],
            }
            for each in results
        ]
    save_results(out / "trials.json", trials=outcomes)
    if not (finished := [each for each in outcomes if each["return"] is not None]):
        raise RuntimeError(f"every trial failed; the first with {outcomes[0]['error']}")
    best = max(finished, key=lambda each: each["return"])
    write_atomically(out / "best.toml", tomli_w.dumps({"algo": base.algo, "settings": best["settings"]}).encode())
    print(f"Best of {len(finished)}: {json.dumps(best['settings'])}, with a return of {best['return']:.4g}")


if __name__ == "__main__":
    sys.exit(run_script(main))
