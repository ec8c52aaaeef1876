"""HuskyPick, assembled from the modules beside this one."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.fields import PRIVILEGED
from ...core.task import Capture, Task, View
from ...math.compiled import Records
from ...physics.scene import GROUND, Contact, Prop, Scene
from ...physics.state import Buffers
from ...robots.camera import Camera
from ...robots.husky import HUSKY_UR5, WHEELS
from ...robots.objects import DESK, OBJECTS
from . import kernels
from .actions import ACTION_GROUPS
from .cameras import Cameras
from .events import OBJECT
from .observations import FIELDS, PRIVILEGED_FIELDS
from .options import CONTROL_RATE, HuskyOptions
from .params import build_robot_params
from .rewards import REWARDS
from .signals import METRIC_SIGNALS, SIGNALS
from .terminations import TERMINATIONS

_FOREARM = ("elbow", "wrist_2")
ARM_LINKS = (*_FOREARM, "hand", "thumb", "fingers")


def list_contacts(desks: tuple[str, ...]) -> tuple[Contact, ...]:
    """Return the contacts in the order that observations.py numbers them."""
    return (
        Contact("thumb", ("thumb",), ("object",)),
        Contact("fingers", ("fingers",), ("object",)),
        Contact("palm", ("hand",), ("object",)),
        Contact("object_elsewhere", (*desks, "chassis", GROUND, *_FOREARM), ("object",)),
        Contact("base_on_desk", ("chassis",), desks),
        Contact("arm_hit", ARM_LINKS, (*desks, "chassis")),
        Contact(None, tuple(WHEELS), (GROUND,)),
    )


class Constants(NamedTuple):
    robot_params: Records
    choices: Records


class HuskyPick(Task):
    Options: ClassVar[type] = HuskyOptions
    updatable_options = ("object", "desk_height", "near_starts")
    groups = MappingProxyType({"state": FIELDS, PRIVILEGED: PRIVILEGED_FIELDS})
    engine_defaults: ClassVar = {"mujoco": {"physics_rate": 100}}  # its implicit step holds a grasp at half the rate
    built_in_reward_names = frozenset().union(*REWARDS.values())
    termination_terms = TERMINATIONS
    runs_on_device = samples_on_device = True
    metrics: tuple[str, ...] = tuple(signal.name for signal in METRIC_SIGNALS)
    action_groups = ACTION_GROUPS
    history_width = sum(field.width for field in FIELDS)
    view = View(distance=2.5, azimuth=105, elevation=22, look_at=(0.55, 0.0, 0.35))

    def __init__(self, options: HuskyOptions, num_envs: int) -> None:
        super().__init__(options, num_envs)
        props = (Prop("desk", (DESK,), fixed=True), Prop("object", OBJECTS))
        self.scene = Scene(
            HUSKY_UR5.robot,
            list_contacts(("desk",)),
            CONTROL_RATE,
            int(options.physics_rate),
            props,
            grasping=True,
            peak_forces=True,
        )
        self.reward_terms = REWARDS[options.reward]
        self.constants = Constants(build_robot_params(HUSKY_UR5), options.build_choices())
        speeds = {"arm": [HUSKY_UR5.hand_speed] * 3, "base": [HUSKY_UR5.base_speed, HUSKY_UR5.turn_speed]}
        self.action_scales = {
            name: [speed / CONTROL_RATE for speed in group_speeds] for name, group_speeds in speeds.items()
        }
        self.env_states = np.zeros(num_envs, kernels.ENV_STATE)
        self.observation_buffer = self.allocate_observations("state", PRIVILEGED)
        self.signal_buffer = self.allocate_signals(SIGNALS)
        self._per_env = (self.env_states, self.observation_buffer, self.signal_buffer)
        self._cameras = Cameras(options, num_envs, self.robot_params)
        self.images = self._cameras.images
        self.uses_cameras = bool(options.images) or options.perception == "camera"

    @property
    def robot_params(self) -> Records:
        return self.constants.robot_params

    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        self.launcher.launch(kernels.sample_resets, buffers.setup, self.rng_states, *self.constants, env_ids)

    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        arrays = (*self._per_env, buffers.state, buffers.setup, *self.constants)
        self.launcher.launch(kernels.initialize_episodes, *arrays, float(self.max_episode_steps), env_ids)

    def apply_action(self, buffers: Buffers, actions: np.ndarray) -> None:
        arrays = (self.env_states, self.signal_buffer, buffers.drive, actions, self.robot_params)
        self.launcher.launch(kernels.apply_actions, *arrays, self.all_env_ids)

    def update_state(self, buffers: Buffers) -> None:
        arrays = (*self._per_env, buffers.state, buffers.setup, self.robot_params)
        self.launcher.launch(kernels.update_states, *arrays, float(self.max_episode_steps), self.all_env_ids)

    def get_cameras(self, env_index: int) -> dict[str, Camera]:
        return self._cameras.get_cameras(env_index)

    def update_cameras(self, buffers: Buffers, env_ids: np.ndarray, capture: Capture) -> None:
        for env_index in env_ids.tolist():
            variant = buffers.setup["prop_variant"][env_index, OBJECT]
            self._cameras.update(
                env_index, self.env_states[env_index], self.observation_buffer[env_index], variant, capture
            )

    def get_robot_state(self, buffers: Buffers) -> dict[str, np.ndarray]:
        return super().get_robot_state(buffers) | {"ee_pos": self.signals.ee_pos, "ee_quat": self.signals.ee_quat}

    def set_options(self, options: HuskyOptions) -> None:
        self.constants = self.constants._replace(choices=options.build_choices())
        super().set_options(options)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"cameras": self._cameras.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._cameras.set_state(state["cameras"])
