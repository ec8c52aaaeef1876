"""Times our interfaces, the peers and the bare engines side by side. Run it on an idle machine.

The peers are an extra: pip install '.[peers]'.
"""

import importlib
import itertools
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from bare_engines import open_bare_bullet, open_bare_mujoco
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env as make_sb3_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from training_speed import measure_training_speed

import maniploco_agents
from maniploco_agents.cli.arguments import run_script
from maniploco_agents.runs.results import save_results
from maniploco_envs import TASKS
from maniploco_envs.core.spaces import flatten

LEGGED = TASKS["wholebody"].id
HUSKY = TASKS["husky"].id
ANT = "pybullet_envs_gymnasium:AntBulletEnv-v0"
PANDA = "panda_gym:PandaPickAndPlace-v3"
PANDA_STEP_SECONDS = 0.04  # simulated time
HUSKY_STEP_SECONDS = 0.1
ROUND_COUNT = 20
TRAINING_ROUND_COUNT = 4
TRAINING_CASES = {
    "pybullet": {"engine": "pybullet", "steps": 36_864},
    "mujoco": {"engine": "mujoco", "steps": 98_304},
    "mujoco, residual": {"engine": "mujoco", "algo": "residual", "steps": 147_456},
}
TASK_BATCH_SIZES = {"pybullet": 8, "mujoco": 64}
COMMANDS = {
    "list": "",
    "eval wholebody --episodes 1": "",
    "play wholebody": "--video video.mp4",
    "export wholebody": "--out policy.onnx",
    "train wholebody --engine mujoco --steps 6144": "--out run",
}

Work = Callable[[], Any]
Case = Callable[[], Any]
"""A context manager that yields (work, units done by one call of it)."""


@contextmanager
def open_step_case(
    env_id: str, num_envs: int | None = None, units: float = 1, scale: float = 0.5, **kwargs: Any
) -> Iterator[tuple[Work, float]]:
    """Step with presampled random actions, scaled by `scale` so that the robots fall rarely. Resets are included."""
    with closing(gym.make(env_id, **kwargs) if num_envs is None else gym.make_vec(env_id, num_envs, **kwargs)) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        actions = itertools.cycle([_scale_action(env.action_space.sample(), scale) for _ in range(97)])

        def step() -> None:
            _, _, terminated, truncated, _ = env.step(next(actions))
            if num_envs is None and (terminated or truncated):
                env.reset()

        yield step, units * (num_envs or 1)


def _scale_action(action: Any, scale: float) -> Any:
    if isinstance(action, dict):
        return {key: _scale_action(value, scale) for key, value in action.items()}
    return action * scale if action.dtype.kind == "f" else action


@contextmanager
def open_method_case(method: str, env_id: str, **kwargs: Any) -> Iterator[tuple[Work, float]]:
    with closing(gym.make(env_id, **kwargs)) as env:
        env.reset(seed=0)
        yield getattr(env, method), 1


@contextmanager
def open_vec_env_case() -> Iterator[tuple[Work, float]]:
    with closing(maniploco_agents.make_vec_env(TASKS["wholebody"].flat_id, 256, seed=0, engine="mujoco")) as env:
        env.reset()
        actions = itertools.cycle(np.random.default_rng(0).uniform(-0.5, 0.5, (97, 256, 18)))
        yield lambda: env.step(next(actions))[3][0], 256  # reading an info builds them all, as SB3 does


@contextmanager
def open_sb3_training_case() -> Iterator[tuple[Work, float]]:
    with closing(make_sb3_vec_env(ANT, 8, vec_env_cls=SubprocVecEnv)) as env:
        model = PPO("MlpPolicy", env, n_steps=768, batch_size=1536, n_epochs=4, policy_kwargs={"net_arch": [128, 128]})
        yield partial(model.learn, 8 * 768, reset_num_timesteps=False), 8 * 768


@contextmanager
def open_predict_case(uses_sb3: bool) -> Iterator[tuple[Work, float]]:
    agent = maniploco_agents.load("wholebody-hints")
    with closing(gym.make(LEGGED, controller="observe")) as env:
        observation, _ = env.reset(seed=0)
    if uses_sb3:  # the size of our actor alone, with no history to read
        with closing(gym.make(TASKS["wholebody"].flat_id, controller="observe")) as env:
            agent = PPO("MlpPolicy", env, policy_kwargs={"net_arch": [256, 128]})  # type: ignore[assignment]
        observation = flatten({key: value for key, value in observation.items() if key != "history"})
    yield partial(agent.predict, observation, deterministic=True), 1


def measure_interleaved(cases: dict[str, Case], seconds: float) -> dict[str, float]:
    """Return each case's units per second. The cases alternate in short rounds, so a slowdown affects all equally."""
    totals = {name: np.zeros(2) for name in cases}
    with ExitStack() as stack:
        ready = {name: stack.enter_context(case()) for name, case in cases.items()}
        for is_warm_up in (True, *[False] * ROUND_COUNT):
            for name, (work, units) in ready.items():
                start, calls = time.perf_counter(), 0
                while not calls or time.perf_counter() - start < seconds / ROUND_COUNT:
                    work()
                    calls += 1
                if not is_warm_up:
                    totals[name] += calls * units, time.perf_counter() - start
    return {name: float(units / elapsed) for name, (units, elapsed) in totals.items()}


def measure_startup_seconds(env_id: str) -> dict[str, float]:
    """Return the times from starting Python to the first step's end: with an empty Numba cache, and with a full one."""
    script = (
        f"import gymnasium as gym, maniploco_envs; e = gym.make('{env_id}'); e.reset(); e.step(e.action_space.sample())"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        run = partial(subprocess.run, [sys.executable, "-c", script], check=True, env=environment)
        cold, *warm = timeit.repeat(run, number=1, repeat=6)
    return {"cold": cold, "warm": statistics.median(warm)}


def single(seconds: float) -> dict[str, float]:
    cases = {
        "AntBullet": partial(open_step_case, ANT),
        "legged": partial(open_step_case, LEGGED),
        "legged, flattened variant": partial(open_step_case, TASKS["wholebody"].flat_id),
        "legged rough": partial(open_step_case, LEGGED, terrain="rough"),
        "legged MuJoCo": partial(open_step_case, LEGGED, engine="mujoco"),
    }
    return measure_interleaved(cases, seconds)


def vector(seconds: float) -> dict[str, float]:
    cases = {
        "8 AntBullets, async": partial(open_step_case, ANT, 8, vectorization_mode="async"),
        "legged x64": partial(open_step_case, LEGGED, 64),
        "legged x64, no falls": partial(open_step_case, LEGGED, 64, scale=0.15),
        "bare PyBullet x64": partial(open_bare_bullet, 64),
        "bare PyBullet x64, no falls": partial(open_bare_bullet, 64, 0.15),
        "legged MuJoCo x1024": partial(open_step_case, LEGGED, 1024, engine="mujoco"),
        "bare MuJoCo x1024": partial(open_bare_mujoco, 1024),
    }
    return measure_interleaved(cases, seconds)


def training(seconds: float) -> dict[str, float]:
    """Alternate between the stock learner and ours, and return the mean rates."""
    rates = defaultdict(list)
    with open_sb3_training_case() as (learn, step_count):
        learn()
        for _ in range(TRAINING_ROUND_COUNT):
            rates["stock PPO on 8 AntBullets"].append(step_count / timeit.timeit(learn, number=1))
            for name, overrides in TRAINING_CASES.items():
                rates[f"train wholebody, {name}"].append(measure_training_speed("wholebody", **overrides))
    return {name: statistics.mean(values) for name, values in rates.items()}


def husky(seconds: float) -> dict[str, float]:
    cases = {
        "Panda": partial(open_step_case, PANDA, units=PANDA_STEP_SECONDS),
        "Husky": partial(open_step_case, HUSKY, units=HUSKY_STEP_SECONDS),
        "Husky MuJoCo x64": partial(open_step_case, HUSKY, 64, units=HUSKY_STEP_SECONDS, engine="mujoco"),
    }
    return measure_interleaved(cases, seconds)


def predict(seconds: float) -> dict[str, float]:
    return measure_interleaved(
        {"stock predict": partial(open_predict_case, True), "our predict": partial(open_predict_case, False)},
        seconds / 3,
    )


def sizes(seconds: float) -> dict[str, float]:
    cases = {f"batch of {num_envs}, pybullet": partial(open_step_case, LEGGED, num_envs) for num_envs in (1, 7, 64)}
    cases |= {
        f"batch of {num_envs}, mujoco": partial(open_step_case, LEGGED, num_envs, engine="mujoco")
        for num_envs in (1, 7, 64, 4096)
    }
    return measure_interleaved(cases, seconds / 2)


def others(seconds: float) -> dict[str, float]:
    cases = {
        "SB3 VecEnv, MuJoCo x256": open_vec_env_case,
        "rough, MuJoCo x256": partial(open_step_case, LEGGED, 256, engine="mujoco", terrain="rough"),
        "legged with wrist images": partial(open_step_case, LEGGED, images=["wrist"]),
        "Husky with camera perception": partial(open_step_case, HUSKY, perception="camera"),
        "resets": partial(open_method_case, "reset", LEGGED),
        "resets, rough": partial(open_method_case, "reset", LEGGED, terrain="rough"),
        "resets, MuJoCo": partial(open_method_case, "reset", LEGGED, engine="mujoco"),
        "resets, Husky": partial(open_method_case, "reset", HUSKY),
        "frames, legged": partial(open_method_case, "render", LEGGED, render_mode="rgb_array"),
        "frames, Husky": partial(open_method_case, "render", HUSKY, render_mode="rgb_array"),
    }
    rates = measure_interleaved(cases, seconds / 3)
    rates["train husky --algo td3, mujoco"] = measure_training_speed("husky", steps=15_000, algo="td3", engine="mujoco")
    agent, start = maniploco_agents.load("wholebody"), time.perf_counter()
    scores = maniploco_agents.evaluate(agent, 100)
    return rates | {"eval wholebody": 100 * scores["episode_length"] / (time.perf_counter() - start)}


def startup(seconds: float) -> dict[str, float]:
    return {
        f"seconds to the first step, {name}, {cache_state}": duration
        for name in ("wholebody", "husky")
        for cache_state, duration in measure_startup_seconds(TASKS[name].id).items()
    }


def tasks(seconds: float) -> dict[str, float]:
    """Time a single and a vector environment of each task on each CPU engine."""
    rates = {}
    for name, engine in itertools.product(TASKS, TASK_BATCH_SIZES):
        cases = {
            f"{name}, {engine}, x{num_envs or 1}": partial(open_step_case, TASKS[name].id, num_envs, engine=engine)
            for num_envs in (None, TASK_BATCH_SIZES[engine])
        }
        rates |= measure_interleaved(cases, seconds / 6)
    return rates


def commands(seconds: float) -> dict[str, float]:
    """Time each command from the start of its process to the end."""
    rates = {}
    with tempfile.TemporaryDirectory() as directory:
        for command, options in COMMANDS.items():
            arguments, start = shlex.split(f"{command} {options}"), time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "maniploco_agents", *arguments], cwd=directory, check=True, capture_output=True
            )
            rates[f"seconds for `{command}`"] = time.perf_counter() - start
    return rates


GROUPS = {
    group.__name__: group
    for group in (single, vector, training, husky, predict, sizes, others, tasks, commands, startup)
}
TARGETS = (
    ("legged", "AntBullet", 1.2),
    ("legged x64", "8 AntBullets, async", 2),
    ("legged x64", "bare PyBullet x64", 0.8),
    ("legged x64, no falls", "bare PyBullet x64, no falls", 0.8),
    ("legged MuJoCo x1024", "8 AntBullets, async", 8),
    ("legged MuJoCo x1024", "bare MuJoCo x1024", 0.85),
    ("train wholebody, pybullet", "stock PPO on 8 AntBullets", 3),
    ("train wholebody, mujoco", "stock PPO on 8 AntBullets", 22),
    ("train wholebody, mujoco, residual", "stock PPO on 8 AntBullets", 22),
    ("Husky", "Panda", 1),
    ("Husky MuJoCo x64", "Panda", 12),
    ("our predict", "stock predict", 4),
)


def main(
    only: tuple[Literal[tuple(GROUPS)], ...] = tuple(GROUPS), seconds: float = 10.0, out: Path | None = None
) -> None:
    """Print the rates, and their ratios against the targets.

    Args:
        seconds: The time for each case that has a target. The others get less.
        out: A JSON file for the results.
    """
    for peer in (ANT, PANDA):
        importlib.import_module(peer.partition(":")[0])
    rates: dict[str, float] = {}
    for group in only:
        for name, rate in GROUPS[group](seconds).items():
            rates[name] = round(rate, 2)
            print(f"{name:50}{rate:12,.{0 if rate > 100 else 1}f}", flush=True)
    for case_name, baseline_name, target in TARGETS:
        if case_name in rates and baseline_name in rates:
            ratio = rates[case_name] / rates[baseline_name]
            print(
                f"{case_name} / {baseline_name}: {ratio:.2f} (target {target}){'' if ratio >= target else '  MISSED'}"
            )
    save_results(out, rates=rates, torch_threads=torch.get_num_threads())


if __name__ == "__main__":
    sys.exit(run_script(main))
