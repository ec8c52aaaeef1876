"""The keyword `terrain`, and the data that all episodes on it share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import validation
from ..math.compiled import Record, Records, compiled
from ..validation import UsageError
from . import ground
from .height_field import HeightField, generate_rough_field

MAX_VARIANTS = 16
LEVEL_COUNT = 6
"""The curriculum's level `n` has (n + 1) / LEVEL_COUNT of the stated heights."""
ROUGH_START_RADIUS = 3.0  # m
MIXED = "mixed"

PARAMETERS: dict[str, dict[str, Any]] = {
    "flat": {},
    "rough": {"height": 0.06},
    "slope": {"angle": [0.0, math.radians(20)]},
    "stairs": {"step_height": [0.05, 0.12], "step_width": 0.3},
    "boxes": {"height": 0.08, "width": 0.5},
}
"""The defaults of each built-in type, in metres and radians."""
FIELDS: dict[str, HeightField] = {}
"""The height fields that users have registered, by name."""

VARIANT = np.dtype(
    [
        ("ground", ground.GROUND),  # the values that do not change between episodes
        ("probability", "f8"),
        ("height", "f8", 2),  # the range of `ground.height`; for a plane, that of its angle
        ("cell_size", "f8", 2),
        ("start_radius", "f8"),
    ]
)


class Variant(NamedTuple):
    """One part of a mix."""

    kind: int
    weight: float = 1.0
    height: tuple[float, float] = (0.0, 0.0)
    cell_size: tuple[float, float] = (0.0, 0.0)
    start_radius: float = 0.0
    field: HeightField | None = None


@dataclass(frozen=True, eq=False)
class Terrain:
    variants: tuple[Variant, ...] = (Variant(ground.PLANE),)
    radius: float = 1.0
    """The distance from the robot's base within which the engines simulate steps and boxes, in metres."""
    smoothing: float = 0.0
    """The width in metres over which the smoothed ground is averaged."""
    has_curriculum: bool = False

    @property
    def is_flat(self) -> bool:
        return all(variant.kind == ground.PLANE and variant.height == (0, 0) for variant in self.variants)

    @property
    def has_plane(self) -> bool:
        return any(variant.kind == ground.PLANE for variant in self.variants)

    @cached_property
    def box_count(self) -> int:
        """The most boxes that any episode needs."""
        sized = [variant for variant in self.variants if variant.kind in (ground.STAIRS, ground.BOXES)]
        return max(
            (math.prod(ground.count_boxes(each.kind, each.cell_size[0], self.radius)) for each in sized), default=0
        )

    @cached_property
    def fields(self) -> tuple[HeightField, ...]:
        """The variants' height fields. Under a curriculum, each is preceded by those of its easier levels."""
        levels = range(1 if self.has_curriculum else LEVEL_COUNT, LEVEL_COUNT + 1)
        fields = (variant.field.extend_edges() for variant in self.variants if variant.field)
        return tuple(
            replace(field, heights=field.heights * (level / LEVEL_COUNT)) for field in fields for level in levels
        )

    @cached_property
    def heights(self) -> np.ndarray:
        """(2, samples): every field's heights, and the smoothed ones."""
        layers = [(field.heights, field.compute_smoothed_heights(self.smoothing)) for field in self.fields]
        return np.hstack([np.reshape(each, (2, -1)) for each in layers] or [np.zeros((2, 1))])

    def build_records(self) -> Records:
        """Return a VARIANT record for each variant, at the hardest level."""
        records, field_index = np.zeros(len(self.variants), VARIANT), -1
        total_weight = sum(variant.weight for variant in self.variants)
        for record, variant in zip(records, self.variants, strict=True):
            values = record["ground"]
            values["kind"], values["smoothing"] = variant.kind, self.smoothing
            record["probability"] = variant.weight / total_weight
            record["height"], record["cell_size"] = variant.height, variant.cell_size
            record["start_radius"] = variant.start_radius
            if variant.field:
                field_index += LEVEL_COUNT if self.has_curriculum else 1
                values["field"], values["cell_size"] = field_index, variant.field.cell_size
                values["offset"] = sum(field.heights.size for field in self.fields[:field_index])
                values["row_count"], values["column_count"] = self.fields[field_index].heights.shape
        return records

    def sample_heights(self, record: Record, x: Any, y: Any, is_smoothed: bool = False) -> np.ndarray:
        """Return the heights of the ground `record` at the coordinates `x` and `y`, which are broadcast together."""
        x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        result = np.empty(x.size)
        _sample_heights(result, record, self.heights, x.flatten(), y.flatten(), is_smoothed)
        return result.reshape(x.shape)


@compiled
def _sample_heights(
    result: np.ndarray, record: Record, heights: np.ndarray, x: np.ndarray, y: np.ndarray, is_smoothed: bool
) -> None:
    for index in range(len(x)):
        if is_smoothed:
            result[index] = ground.get_smoothed_height(record, heights, x[index], y[index])
        else:
            result[index] = ground.get_ground_height(record, heights, x[index], y[index])


def parse_terrain(value: Any) -> tuple[Variant, ...]:
    """Return the variants of the keyword `terrain`: a name, a table with the key `type`, or a list of those."""
    if isinstance(value, str) and value == MIXED:
        value = ["rough", "slope", "stairs", "boxes"]
    entries = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(entries) <= MAX_VARIANTS:
        raise UsageError(f"a list for terrain must have 1 to {MAX_VARIANTS} entries, not {len(entries)}")
    return tuple(map(_parse_variant, entries))


def _parse_variant(entry: Any) -> Variant:
    if not isinstance(entry, str | Mapping):
        raise UsageError(f"terrain must be a name, a table or a list of them, not {type(entry).__name__}")
    given = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    if "type" not in given:
        raise UsageError(f"a table for terrain needs the key 'type': {entry!r}")
    name = validation.check_choice("terrain", given.pop("type"), [*PARAMETERS, *FIELDS, MIXED])
    if name == MIXED:
        raise UsageError(f"the terrain {MIXED!r} is itself a list, so it takes no parameters and is no part of a list")
    defaults = {"weight": 1.0} | PARAMETERS.get(name, {"start_radius": 0.0})
    for key in given:
        validation.check_choice(f"key of the terrain {name!r}", key, defaults)
    values = defaults | given
    weight = validation.check_number("a terrain's weight", values["weight"], 1e-6, 1e6)

    def get_range(key: str, low: float, high: float) -> tuple[float, float]:
        return validation.check_interval(f"{key} of the terrain {name!r}", values[key], low, high)

    match name:
        case "flat":
            return Variant(ground.PLANE, weight)
        case "slope":
            return Variant(ground.PLANE, weight, get_range("angle", 0, 0.8))
        case "stairs":
            return Variant(ground.STAIRS, weight, get_range("step_height", 0, 0.5), get_range("step_width", 0.15, 5))
        case "boxes":
            return Variant(ground.BOXES, weight, get_range("height", 0, 0.5), get_range("width", 0.2, 5))
        case "rough":
            field = generate_rough_field(
                validation.check_number("height of the terrain 'rough'", values["height"], 0, 0.5)
            )
            return Variant(ground.FIELD, weight, start_radius=ROUGH_START_RADIUS, field=field)
    start_radius = validation.check_number("start_radius", values["start_radius"], 0, max(FIELDS[name].half_widths))
    return Variant(ground.FIELD, weight, start_radius=start_radius, field=FIELDS[name])
