"""WholeBodyTerrain: the tracking task on rough ground, slopes, stairs and boxes, walking in any direction."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from ... import validation
from ...core.fields import PRIVILEGED, Field
from ...terrains.terrain import MIXED
from ..legged.options import DEFAULT_SMOOTHING, TerrainKeyword
from ..legged.ranges import COMMANDS, Presets
from ..legged.terrain_observations import PRIVILEGED_FIELDS
from .task import WholeBodyOptions, WholeBodyTracking

VY = [-0.4, 0.4]  # m/s


@validation.validated_dataclass
class TerrainOptions(WholeBodyOptions):
    terrain: TerrainKeyword = MIXED
    ground_smoothing: Annotated[float, validation.Bounds(0, 5)] = DEFAULT_SMOOTHING
    gait_frequency_scale: Annotated[float, validation.Bounds(0.25, 2)] = 0.72
    """A swing must last long enough to lift the foot over a step."""

    command_presets: ClassVar[Presets] = {
        "train": COMMANDS["train"] | {"vx": [-0.5, 0.9], "vy": VY},
        "test": COMMANDS["test"] | {"vy": VY},
    }


class WholeBodyTerrain(WholeBodyTracking):
    Options = TerrainOptions
    observes_ground = True
    groups: Mapping[str, Sequence[Field]] = {
        **WholeBodyTracking.groups,
        PRIVILEGED: (*WholeBodyTracking.groups[PRIVILEGED], *PRIVILEGED_FIELDS),
    }
