"""The keywords of HuskyPick."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from ... import validation
from ...math.compiled import Records
from ...perception.estimator import SHIPPED
from ...robots.objects import MAX_DESK_HEIGHT, OBJECTS
from ...validation import Bounds, Check, UsageError
from .rewards import REWARDS

CONTROL_RATE = 10
EPISODE_STEPS = 15 * CONTROL_RATE
NAMES = [link.name for link in OBJECTS]
PAPER_OBJECTS = NAMES[:5]

CHOICES = np.dtype(
    [
        ("count", "i8"),
        ("objects", "i8", len(OBJECTS)),
        ("half_size", "f8", (len(OBJECTS), 3)),
        ("mass", "f8", len(OBJECTS)),
        ("is_box", "i8", len(OBJECTS)),
        ("desk_height", "f8", 2),
        ("near_starts", "f8"),
    ]
)


def _find_object_indices(keyword: str, value: Any) -> list[int]:
    """Return the indices in OBJECTS of one name, of a list of names, or of the paper's objects for None."""
    names = PAPER_OBJECTS if value is None else value if isinstance(value, list | tuple) and value else [value]
    return sorted({NAMES.index(validation.check_choice(keyword, name, NAMES)) for name in names})


@validation.validated_dataclass
class HuskyOptions:
    object: Annotated[str | Sequence[str] | None, Check(_find_object_indices)] = None
    desk_height: Annotated[float | Sequence[float], Check(validation.check_interval, 0.05, MAX_DESK_HEIGHT)] = 0.15
    reward: Annotated[str, Check(validation.check_choice, REWARDS)] = "shaped"
    near_starts: Annotated[float, Bounds(0, 1)] = 0.0
    physics_rate: Literal[100, 200, 400, 1000] = 200
    perception: Literal["state", "camera"] = "state"
    wrist_camera: bool = False
    estimator: str | Path = SHIPPED
    images: Sequence[Literal["head", "wrist"]] = ()
    image_width: Annotated[int, Bounds(16, 2048)] = 160

    def __post_init__(self) -> None:
        if (self.wrist_camera or self.estimator != SHIPPED) and self.perception != "camera":
            raise UsageError("wrist_camera and estimator have no effect without perception='camera'")

    def build_choices(self) -> Records:
        """Return the CHOICES record, which holds everything that a reset samples from."""
        object_indices = _find_object_indices("object", self.object)
        choices = np.zeros(1, CHOICES)
        choices["count"], choices["objects"][0, : len(object_indices)] = len(object_indices), object_indices
        choices["half_size"] = np.array([link.colliders[0].size for link in OBJECTS]) / 2
        choices["mass"] = [link.inertia.mass for link in OBJECTS]
        choices["is_box"] = [link.colliders[0].kind == "box" for link in OBJECTS]
        choices["desk_height"] = self.desk_height
        choices["near_starts"] = self.near_starts
        return choices
