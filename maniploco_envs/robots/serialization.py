"""Stores a Quadruped as JSON data, without its shapes, so that a robot's computer needs no model file."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .legged import Arm, Gripper, Quadruped, Scale
from .model import Inertia, Joint, Link

TYPE_KEY = "@type"
DATACLASSES = {kind.__name__: kind for kind in (Arm, Gripper, Inertia, Joint, Link, Quadruped, Scale)}
OMITTED_FIELDS = ("colliders", "visuals")


def serialize_quadruped(value: Any) -> Any:
    """Return `value`, a Quadruped or any part of one, as JSON data."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name not in OMITTED_FIELDS]
        return {TYPE_KEY: type(value).__name__} | {name: serialize_quadruped(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: serialize_quadruped(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return serialize_quadruped(value.tolist())
    if isinstance(value, tuple | list):
        return [serialize_quadruped(each) for each in value]
    return {TYPE_KEY: "float", "value": str(value)} if isinstance(value, float) and math.isinf(value) else value


def deserialize_quadruped(data: Any) -> Any:
    """Invert `serialize_quadruped`."""
    if isinstance(data, list):
        return tuple(map(deserialize_quadruped, data))
    if not isinstance(data, dict):
        return data
    values = {key: deserialize_quadruped(each) for key, each in data.items() if key != TYPE_KEY}
    if TYPE_KEY not in data:
        return values
    if data[TYPE_KEY] == "float":
        return float(values["value"])
    if data[TYPE_KEY] == Inertia.__name__:
        values = {key: np.array(each) for key, each in values.items()}
    return DATACLASSES[data[TYPE_KEY]](**values)
