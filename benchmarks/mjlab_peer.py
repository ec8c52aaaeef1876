"""Prints mjlab's steps per second on its flat Go1 task, as JSON. gpu.py runs this in mjlab's own environment."""

import contextlib
import dataclasses
import json
import sys
import tempfile
import time

import mjlab.tasks  # noqa: F401  # registers the tasks
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg
from mjlab.utils.torch import configure_torch_backends

TASK = "Mjlab-Velocity-Flat-Unitree-Go1"
DEVICE = "cuda:0"
WARM_UP_ITERATIONS = 2
TIMED_ITERATIONS = 6


def measure_speeds(num_envs: int, action_scale: float, step_count: int) -> dict[str, float]:
    env_config, agent_config = load_env_cfg(TASK), load_rl_cfg(TASK)
    env_config.scene.num_envs = num_envs
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(env_config, DEVICE))
    env.episode_length_buf = torch.randint_like(env.episode_length_buf, int(env.max_episode_length))
    actions = action_scale * (2 * torch.rand(step_count, num_envs, env.num_actions, device=DEVICE) - 1)
    times = []
    for _ in range(2):  # the first round is a warm-up
        for action in actions:
            env.step(action)
        torch.cuda.synchronize()
        times.append(time.perf_counter())
    with tempfile.TemporaryDirectory() as directory:
        settings = dataclasses.asdict(agent_config) | {"logger": "tensorboard", "upload_model": False}
        runner = MjlabOnPolicyRunner(env, settings, directory, DEVICE)
        runner.save = lambda *_, **__: None
        for iteration_count in (WARM_UP_ITERATIONS, TIMED_ITERATIONS):
            runner.learn(iteration_count)
            torch.cuda.synchronize()
            times.append(time.perf_counter())
    return {
        "env": step_count * num_envs / (times[1] - times[0]),
        "training": TIMED_ITERATIONS * agent_config.num_steps_per_env * num_envs / (times[3] - times[2]),
    }


if __name__ == "__main__":
    configure_torch_backends()
    with contextlib.redirect_stdout(sys.stderr):
        speeds = measure_speeds(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(speeds))
