"""Performs a job: a script generates commands, and a tracking policy follows them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.fields import build_record_dtype
from ..math.compiled import Records
from ..tasks.jobs.job import Job
from .moves import Move, Pilot, Script
from .policy_runner import LowLevelPolicyRunner, as_records


class ScriptRunner:
    """Runs one script per environment over a shared policy. A script restarts when its `elapsed` is 0."""

    def __init__(self, job: type[Job], script: Script, policy: Any, robot_params: Records, num_envs: int) -> None:
        self.num_envs = num_envs
        self.script = script
        self.policy_runner = LowLevelPolicyRunner(policy, robot_params, num_envs)
        self.policy_runner.require_velocity_commands("a script")
        self.work_observations = np.zeros(num_envs, build_record_dtype(job.groups["work"]))
        self._robot_params = robot_params[0]
        self._generators: dict[int, Move] = {}

    def compute_action(self, observation: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Advance each script by one control step, and return the batched action."""
        self.work_observations[:] = as_records(observation["work"], self.work_observations.dtype)
        is_first_step = self.advance_scripts(self.work_observations["elapsed"][:, 0] == 0)
        self.policy_runner.update_commands()
        self.policy_runner.update_observation(observation, is_first_step)
        return self.policy_runner.compute_action(has_gripper=True)

    def advance_scripts(self, should_restart: np.ndarray) -> np.ndarray:
        """Restart each script or run it to its next `yield`. Return which restarted: at the first call, all do."""
        is_restarted = should_restart | (not self._generators)
        for env_index, is_new_episode in enumerate(is_restarted.tolist()):
            if is_new_episode:
                self._generators[env_index] = self.script(self.create_pilot(env_index))
            else:
                next(self._generators[env_index], None)
        return is_restarted

    def create_pilot(self, env_index: int) -> Pilot:
        return Pilot(self.work_observations[env_index], self.policy_runner.requests[env_index], self._robot_params)
