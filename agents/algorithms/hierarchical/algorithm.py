"""PPO on a job's commands, and the policy that joins its network to the tracking policy."""

import io
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import Tensor, nn

from maniploco_envs import validation
from maniploco_envs.core.fields import HISTORY
from maniploco_envs.deployment.metadata import TRACKING_TASKS, build_task
from maniploco_envs.registry import find_task_name, get_default_keywords
from maniploco_envs.robots.legged_params import Layout
from maniploco_envs.tasks.jobs.observations import WORK
from maniploco_envs.tasks.legged.observations import build_groups
from maniploco_envs.validation import UsageError

from ...runs.checkpoint import Checkpoint
from ..environment import describe_env, get_shapes
from ..unified import storage
from ..unified.algorithm import UnifiedPPO
from .commands import COMMAND_NAMES, LowLevelPolicy, Release, compute_features
from .vec_env import CommandVecEnv

SHARED_KEYWORDS = {"controller": "none", "arm_action": "delta"}
"""The job and the tracking policy must both have these."""
TRACKING_POLICY_KEYS = frozenset({"state", HISTORY, "vy_command"})
MIN_STD = 1e-3
TRACKING_POLICY_NOTE = "tracking_policy"


class HierarchicalPolicy(nn.Module):
    """The deterministic policy on the job's own spaces. It decides on new commands in every step."""

    squash_output = False

    def __init__(self, high_level_policy: Any, low_level_policy: LowLevelPolicy, env: Any) -> None:
        super().__init__()
        self.high_level_policy = high_level_policy
        self.low_level_policy = low_level_policy
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.deployed_keys = [
            key for key in (HISTORY, "state", WORK) if key in (*low_level_policy.tracking_policy.deployed_keys, WORK)
        ]

    def _predict(self, observation: Mapping[str, Tensor], deterministic: bool = True) -> Tensor:
        high_level_policy, features = (
            self.high_level_policy,
            compute_features(observation, self.low_level_policy.state_fields),
        )
        latent = high_level_policy.mlp_extractor.forward_actor(high_level_policy.pi_features_extractor(features))
        return self.low_level_policy(observation, high_level_policy.action_net(latent).clamp(-1, 1))


class CommandPPO(PPO):
    """Learns a legged job by giving commands to a frozen tracking policy, which its checkpoints include.

    Args:
        env: A job from `make_vec_env`, by its Dict id.
        tracking_policy: A shipped name, a run or a file of UnifiedPPO, trained with no controller. One of
            this algorithm stands for the tracking policy that it includes.
        repeat: The control steps for which each command holds in training.
        release_gap: Fingers that are farther apart than this, in metres, stay open, and the hand withdraws.
            Exploration then finds a release in one decision, instead of several in a row.
        release_distance: The hand stays closed while the robot walks, or while the hand is farther than this from the
            target, in metres. Otherwise early drops teach the policy never to open it.
        initial_commands: The untrained network's output, by the names in COMMAND_NAMES. The default is 0.
        initial_std: The standard deviations, by the same names, that differ from the policy's `log_std_init`.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        tracking_policy: str = "legged-pick-learned",
        repeat: int = 5,
        release_gap: float | None = None,
        release_distance: float | None = None,
        initial_commands: Mapping[str, float] | None = None,
        initial_std: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(env.observation_space, spaces.Dict) or WORK not in env.observation_space.spaces:
            raise UsageError("the algorithm 'commands' needs a legged job, such as legged-press")
        if description := describe_env(env):
            _check_keywords("the job", get_default_keywords(description["id"]) | description["keywords"])
        self._job_env, self._tracking_policy_name = env, tracking_policy
        self.repeat = validation.check_integer("repeat", repeat, 1, 1000)
        limits = {"release_gap": release_gap, "release_distance": release_distance}
        self._release = Release(
            *(value and validation.check_number(key, value, 0, 10) for key, value in limits.items())
        )
        widths = {name: part.stop - part.start for name, part in env.packing.slices.items()}
        self._layout = Layout(widths["arm"], widths["legs"])
        state_fields = build_groups(self._layout)["state"]
        command_env = CommandVecEnv(env, state_fields, lambda: self.deployed_policy.low_level_policy, self.repeat)
        super().__init__(policy, command_env, **kwargs)
        bias: Any = self.policy.action_net.bias
        for index, value in _index_commands("initial_commands", initial_commands, -1).items():
            bias.data[index] = value
        for index, value in _index_commands("initial_std", initial_std, MIN_STD).items():
            self.policy.log_std.data[index] = math.log(value)

    @cached_property
    def _tracking_policy_bytes(self) -> bytes:
        """It is read only when it is needed, so a stored model never depends on the file."""
        checkpoint = Checkpoint.read(storage.find_checkpoint(self._tracking_policy_name))
        if TRACKING_POLICY_NOTE in checkpoint.notes:
            return checkpoint.notes[TRACKING_POLICY_NOTE].numpy().tobytes()
        return storage.read_checkpoint(self._tracking_policy_name).drop_optimizers().serialize()

    @cached_property
    def deployed_policy(self) -> HierarchicalPolicy:
        tracking_model = UnifiedPPO.load(io.BytesIO(self._tracking_policy_bytes))
        label = f"the tracking_policy {self._tracking_policy_name!r}"
        description = tracking_model.env_description or {"id": "", "keywords": {}}
        if (name := find_task_name(description["id"])) not in TRACKING_TASKS:
            raise UsageError(f"{label} is not one of {' or '.join(TRACKING_TASKS)}")
        _check_keywords(label, keywords := get_default_keywords(description["id"]) | description["keywords"])
        shapes = get_shapes(self._job_env.observation_space) | {"vy_command": (1,)}
        for key in tracking_model.policy.deployed_keys:
            if key not in TRACKING_POLICY_KEYS or shapes.get(key) != tracking_model.policy.shapes[key]:
                raise UsageError(
                    f"{label} reads {key!r} of shape {tracking_model.policy.shapes[key]}, which this job lacks"
                )
        gait_frequency = float(build_task(name, keywords).robot_params["gait_frequency"][0])  # type: ignore[attr-defined]
        return HierarchicalPolicy(
            self.policy,
            LowLevelPolicy(tracking_model.policy, self._layout, gait_frequency, self._release),
            self._job_env,
        )

    def inherit_tracking_policy(self, source: "CommandPPO") -> None:
        """Take the tracking policy that `source` includes, unless `tracking_policy` names another."""
        if self._tracking_policy_name == source._tracking_policy_name:
            self.set_checkpoint_notes(source.get_checkpoint_notes())

    def get_checkpoint_notes(self) -> dict[str, Any]:
        return {TRACKING_POLICY_NOTE: torch.tensor(np.frombuffer(self._tracking_policy_bytes, np.uint8))}

    def set_checkpoint_notes(self, notes: Mapping[str, Any]) -> None:
        self._tracking_policy_bytes = notes[TRACKING_POLICY_NOTE].numpy().tobytes()
        vars(self).pop("deployed_policy", None)


def _index_commands(setting: str, table: Mapping[str, float] | None, minimum: float) -> dict[int, float]:
    """Return the values of `table`, each from `minimum` to 1, by their command's index."""
    values = {}
    for name, value in validation.check_table(setting, table or {}).items():
        index = COMMAND_NAMES.index(validation.check_choice(f"key of {setting}", name, COMMAND_NAMES))
        values[index] = validation.check_number(f"{setting}.{name}", value, minimum, 1)
    return values


def _check_keywords(label: str, keywords: Mapping[str, Any]) -> None:
    for key, expected in SHARED_KEYWORDS.items():
        if keywords.get(key, expected) != expected:
            raise UsageError(f"the algorithm 'commands' needs {key}={expected!r}, and {label} has {keywords[key]!r}")
