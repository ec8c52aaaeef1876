"""HuskyTransport: pick a named object from among others, and set it on a mark on a second desk."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from ... import validation
from ...core.task import Capture, View
from ...math import geometry as g
from ...math import poses, random
from ...physics.scene import GROUND, Contact
from ...physics.state import Buffers
from ...robots.model import cylinder
from ..husky.options import HuskyOptions
from ..husky.task import ARM_LINKS, HuskyPick, list_contacts
from . import events, observations, signals
from .events import OBJECT_NAMES, OTHER_NAMES
from .observations import TRANSPORT
from .rewards import SHAPED
from .terminations import MARK_TOLERANCE, update_outcomes

CONTACTS = (
    *list_contacts(desks=("desk", "second_desk")),
    Contact(None, OTHER_NAMES, ("desk", GROUND, "object", *ARM_LINKS)),
    *(Contact(None, (name,), OTHER_NAMES[:index]) for index, name in enumerate(OTHER_NAMES)),
)


def _check_object_names(keyword: str, value: Any) -> None:
    for name in value if isinstance(value, list | tuple) and value else [value]:
        validation.check_choice(keyword, name, OBJECT_NAMES)


@validation.validated_dataclass
class TransportOptions(HuskyOptions):
    object: Annotated[str | Sequence[str], validation.Check(_check_object_names)] = OBJECT_NAMES
    reward: Literal["shaped"] = "shaped"


class HuskyTransport(HuskyPick):
    Options: ClassVar[type] = TransportOptions
    groups = MappingProxyType({**HuskyPick.groups, TRANSPORT: observations.FIELDS})
    runs_on_device = True
    built_in_reward_names = frozenset(SHAPED)
    metrics = (*HuskyPick.metrics, "has_picked", "mark_distance", "other_toppled")
    view = View(distance=3.4, azimuth=150, elevation=30, look_at=(0.55, 0.0, 0.3))
    markers = ((cylinder(MARK_TOLERANCE, 0.002, colour=(0.1, 0.75, 0.3)),),)

    def __init__(self, options: TransportOptions, num_envs: int) -> None:
        super().__init__(options, num_envs)
        self.scene = replace(self.scene, contacts=CONTACTS, props=events.PROPS)
        self.reward_terms = SHAPED
        self._transport_observations = self.allocate_observations(TRANSPORT)
        self._transport_signals = self.allocate_signals(signals.SIGNALS)

    def sample_reset(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        super().sample_reset(buffers, env_ids)
        for index in env_ids.tolist():
            generator = np.random.default_rng(random.next_bits(self.rng_states[index]))
            layout = events.complete_layout(buffers.setup[index], generator)
            self.signals.mark_pos[index], self.signals.other_count[index] = layout

    def initialize_episode(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        super().initialize_episode(buffers, env_ids)
        self._update_transport(buffers, env_ids, is_first=True)

    def update_state(self, buffers: Buffers) -> None:
        super().update_state(buffers)
        self._update_transport(buffers, self.all_env_ids, is_first=False)

    def update_cameras(self, buffers: Buffers, env_ids: np.ndarray, capture: Capture) -> None:
        super().update_cameras(buffers, env_ids, capture)
        self._observe_transport(buffers, env_ids)  # again, from the object's estimated position

    def get_marker_poses(self, buffers: Buffers, env_index: int) -> list[poses.Pose]:
        x, y, z = g.vec(self.signals.mark_pos[env_index])
        return [((x, y, z - float(self.signals.object_half_height[env_index])), g.IDENTITY)]

    def _update_transport(self, buffers: Buffers, env_ids: np.ndarray, is_first: bool) -> None:
        self.launcher.launch(
            update_outcomes,
            self._transport_signals,
            self.signal_buffer,
            buffers.state,
            buffers.setup,
            self.robot_params,
            is_first,
            env_ids,
        )
        self._observe_transport(buffers, env_ids)

    def _observe_transport(self, buffers: Buffers, env_ids: np.ndarray) -> None:
        self.launcher.launch(
            observations.write_transport_observations,
            self._transport_observations,
            self.observation_buffer,
            self._transport_signals,
            buffers.state,
            buffers.setup,
            self.constants.choices,
            env_ids,
        )
