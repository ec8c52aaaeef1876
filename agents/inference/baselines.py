"""The agents that have learned nothing: the model-based controller, and an algorithm's initial network."""

import copy
import dataclasses
import warnings
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from maniploco_envs import validation
from maniploco_envs.registry import find_task_name, load_task_class
from maniploco_envs.tasks.legged.observations import CONTROLLER_ACTION

from ..runs.config import CONTROLLER, Config
from ..training.environments import get_env_keywords, make_local_envs
from ..training.external import import_algorithm
from ..training.sb3 import build_model
from .agent import Agent


class ControllerAgent:
    """The legged tasks' model-based controller, with the interface of a trained Agent. It keeps a gripper closed."""

    def __init__(self, config: Config) -> None:
        name = find_task_name(config.env_id)
        if name is None or "controller" not in validation.get_field_names(load_task_class(name).Options):
            raise ValueError(f"the baseline {CONTROLLER!r} is for the legged tasks, not for {config.env_id}")
        self.config = config
        self.env_kwargs: dict[str, Any] = config.env | {"controller": "residual"}
        with gym.make(config.env_id, **self.env_kwargs) as env:
            self.observation_space: Any = env.observation_space
            self.action_space: Any = env.action_space
        self.shapes = {CONTROLLER_ACTION: self.observation_space[CONTROLLER_ACTION].shape}

    def bind(self, env: Any) -> "ControllerAgent":
        """Return a copy for the robot of `env`, a single or a vector environment."""
        agent, batch = copy.copy(self), env.unwrapped.batch
        agent.action_space = batch.packing.space
        agent.shapes = {CONTROLLER_ACTION: (batch.task.layout.joint_count,)}
        return agent

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[dict[str, np.ndarray], None]:
        """Return zeros under `controller="residual"`, and the observed hints under `controller="observe"`."""
        batch_shape = observation[CONTROLLER_ACTION if CONTROLLER_ACTION in observation else "state"].shape[:-1]
        action: dict[str, np.ndarray] = {}
        for limb, space in self.action_space.items():
            if isinstance(space, gym.spaces.Discrete):  # the gripper
                action[limb] = np.ones(batch_shape, np.int64)
            elif CONTROLLER_ACTION in observation:
                action[limb] = np.zeros(batch_shape + space.shape, np.float32)
            elif f"{limb}_hint" in observation:
                action[limb] = observation[f"{limb}_hint"].clip(-1, 1)
            else:
                raise ValueError(f"the baseline {CONTROLLER!r} needs controller='residual' or 'observe', not 'none'")
        return action, None


def build_untrained_agent(config: Config) -> Agent:
    """Return the policy that a run of `config` starts from."""
    config = dataclasses.replace(config, engine="mujoco")  # no step is taken, and its environments cost the least
    algorithm = import_algorithm(config, config.algo)
    with closing(make_local_envs(config.env_id, 2, get_env_keywords(config, algorithm))) as envs:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # it is for more environments
            model = build_model(algorithm, config, envs, None, config.seed, "cpu")
        return Agent(config, model, envs.single_observation_space, envs.single_action_space)
