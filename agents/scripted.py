"""The agents of the legged jobs: a script over a tracking policy, with the interface of a trained Agent."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from maniploco_envs import TASKS
from maniploco_envs.commanding.moves import Script
from maniploco_envs.commanding.scripted import ScriptRunner
from maniploco_envs.commanding.scripts import SCRIPTS
from maniploco_envs.registry import load_task_class
from maniploco_envs.tasks.legged.observations import CONTROLLER_ACTION
from maniploco_envs.tasks.legged.options import LeggedOptions

from .inference.agent import Agent, Policy, select_finite_arrays
from .runs.config import Config

BOUND_KEYWORDS = ("controller", "arm_action", "gains", "robot")


class ScriptedAgent:
    """Runs `script` over `low_level_policy`. It is stateful: pass each observation once, and in order.

    If `bind` is given an environment with another robot, `load_fallback_policy` supplies the low-level policy.
    """

    def __init__(
        self,
        task: str,
        script: Script,
        low_level_policy: Policy,
        load_fallback_policy: Callable[[], Policy] | None = None,
    ) -> None:
        self._load_fallback_policy = load_fallback_policy
        self._job, self._script, self.low_level_policy = load_task_class(task), script, low_level_policy
        self.config = Config(TASKS[task].id, "script", "script")
        # The policy runner computes its own controller.
        shared_keywords = {*LeggedOptions.__dataclass_fields__, "history", "privileged"} - {"controller"}
        self.env_kwargs = {key: value for key, value in low_level_policy.env_kwargs.items() if key in shared_keywords}
        with gym.make(self.config.env_id, **self.env_kwargs) as env:
            self.observation_space: Any = env.observation_space
            self.action_space: Any = env.action_space
            self.task = env.unwrapped.batch.task  # type: ignore[attr-defined]
        keys = {"state", "work", *low_level_policy.shapes.keys() & {"history", "privileged"}}
        self.shapes = {key: self.observation_space[key].shape for key in sorted(keys)}
        self._runner: ScriptRunner | None = None

    def bind(self, env: Any) -> "ScriptedAgent":
        """Return a copy for the robot, the gains and the action mode of `env`, a single or a vector environment."""
        agent = copy.copy(self)
        agent.task, agent._runner = env.unwrapped.batch.task, None
        if self._load_fallback_policy and agent.task.options.robot != self.task.options.robot:
            agent.low_level_policy = self._load_fallback_policy()
        options = {name: getattr(agent.task.options, name) for name in BOUND_KEYWORDS}
        agent.env_kwargs = self.env_kwargs | {name: value for name, value in options.items() if isinstance(value, str)}
        return agent

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """`shapes`, and under `controller="residual"` the controller's action, which the runner subtracts."""
        is_residual = self.task.options.controller == "residual"
        return self.shapes | ({CONTROLLER_ACTION: (self.task.layout.joint_count,)} if is_residual else {})

    def create_runner(self, num_envs: int) -> ScriptRunner:
        return ScriptRunner(self._job, self._script, self.low_level_policy, self.task.robot_params, num_envs)  # type: ignore[arg-type]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[dict[str, np.ndarray], ScriptRunner]:
        """Pass the second result back as `state` to serve several environments with one agent."""
        arrays, is_batched = select_finite_arrays(observation, self.shapes)
        num_envs, runner = len(arrays["work"]), state or self._runner
        if runner is None or runner.num_envs != num_envs or (state is None and not arrays["work"][:, 0].any()):
            runner = self._runner = self.create_runner(num_envs)
        if CONTROLLER_ACTION in observation:  # the runner subtracts what such an environment adds
            arrays[CONTROLLER_ACTION] = np.atleast_2d(observation[CONTROLLER_ACTION])
        action = runner.compute_action(arrays)
        return action if is_batched else {group: values[0] for group, values in action.items()}, runner


def create_servo_agent(agent: Agent | ScriptedAgent) -> ScriptedAgent:
    """Return an agent that runs the picking script over the tracking policy of `agent`."""
    if isinstance(agent, ScriptedAgent) and agent.config.env_id != TASKS["legged-pick"].id:
        raise ValueError("--servo picks up a cup: use it with legged-pick, or with a tracking policy")
    return agent if isinstance(agent, ScriptedAgent) else ScriptedAgent("legged-pick", SCRIPTS["legged-pick"], agent)
