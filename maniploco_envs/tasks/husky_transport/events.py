"""Places the other objects, the second desk and the mark around the object that HuskyPick's layout has placed."""

import math

import numpy as np

from ...math import geometry as g
from ...math import poses
from ...math.compiled import Record
from ...physics.scene import Prop
from ...robots.husky import HUSKY_UR5
from ...robots.objects import DESK as NARROW_DESK
from ...robots.objects import MAX_DESK_HEIGHT, OBJECTS, WIDE_DESK
from ..husky.events import DESK, OBJECT
from ..husky.options import NAMES

OBJECT_NAMES = ("cube", "coke_can", "bottle", "milk_carton", "soup_can")
"""Those that can stand upright, and that fit the hand at any yaw."""
VARIANTS = tuple(NAMES.index(name) for name in OBJECT_NAMES)
SECOND_DESK = 2
FIRST_OTHER = 3
OTHER_NAMES = tuple(f"other_{index}" for index in range(1, len(OBJECT_NAMES)))
PROPS = (
    Prop("desk", (WIDE_DESK,), fixed=True),
    Prop("object", OBJECTS),
    Prop("second_desk", (NARROW_DESK,), fixed=True),
    *(Prop(name, OBJECTS) for name in OTHER_NAMES),
)

MIN_OBJECT_COUNT = 3
SLOT_SPACING = 0.19  # m along the desk
SLOT_HALF_RANGES = (0.04, 0.01)  # m across and along the desk
DESK_YAW_HALF_RANGE = 0.15  # rad
SECOND_DESK_DISTANCE = (2.0, 3.0)  # m between the desks' centres
SECOND_DESK_ANGLE = (0.95, 1.3)  # rad to either side, from the direction in which the robot approaches
MARK_HALF_RANGES = (0.05, 0.15)  # m across and along the second desk
ABSENT_DISTANCE = 100.0  # m


def _get_half_height(variant: int) -> float:
    return OBJECTS[variant].colliders[0].size[2] / 2


def _sample_offset(generator: np.random.Generator, half_ranges: tuple[float, float], y: float = 0.0) -> g.Vec:
    return generator.uniform(-1, 1) * half_ranges[0], y + generator.uniform(-1, 1) * half_ranges[1], 0.0


def complete_layout(setup: Record, generator: np.random.Generator) -> tuple[g.Vec, int]:
    """Edit `setup`. Return where the object's centre belongs, and the number of other objects."""
    prop_poses, variant = setup["prop_pose"], int(setup["prop_variant"][OBJECT])
    (x, y, _), desk_z = prop_poses[OBJECT, :3].tolist(), float(prop_poses[DESK, 2])
    top = desk_z + MAX_DESK_HEIGHT / 2
    approach = math.atan2(y, x) + math.atan2(-HUSKY_UR5.stand_off[1], math.hypot(x, y))  # the robot's final heading
    quat = g.from_yaw(approach + generator.uniform(-1, 1) * DESK_YAW_HALF_RANGE)
    slots = (SLOT_SPACING * (generator.permutation(len(VARIANTS)) - len(VARIANTS) // 2)).tolist()
    centre = g.sub((x, y, desk_z), g.rotate(quat, _sample_offset(generator, SLOT_HALF_RANGES, slots.pop())))
    prop_poses[DESK] = centre + quat

    other_count = int(generator.integers(MIN_OBJECT_COUNT - 1, len(VARIANTS)))
    others = generator.permutation([each for each in VARIANTS if each != variant]).tolist()
    for index, (other, slot) in enumerate(zip(others, slots, strict=True)):
        pos = (*poses.apply((centre, quat), _sample_offset(generator, SLOT_HALF_RANGES, slot))[:2], top)
        if index >= other_count:
            pos = (ABSENT_DISTANCE + index, 0.0, 0.0)
        yaw = generator.uniform(-math.pi, math.pi)
        setup["prop_variant"][FIRST_OTHER + index] = other
        prop_poses[FIRST_OTHER + index] = g.add(pos, (0.0, 0.0, _get_half_height(other))) + g.from_yaw(yaw)

    direction = approach + math.pi + generator.choice([-1, 1]) * generator.uniform(*SECOND_DESK_ANGLE)
    second_centre = g.add(centre, g.from_spherical((generator.uniform(*SECOND_DESK_DISTANCE), 0.0, direction)))
    parking = g.sub((x, y, desk_z), g.rotate(g.from_yaw(approach), (*HUSKY_UR5.stand_off, 0.0)))
    yaw = g.to_spherical(g.sub(second_centre, parking))[2] + generator.uniform(-1, 1) * DESK_YAW_HALF_RANGE
    prop_poses[SECOND_DESK] = second_centre + g.from_yaw(yaw)
    mark = poses.apply((second_centre, g.from_yaw(yaw)), _sample_offset(generator, MARK_HALF_RANGES))
    return (mark[0], mark[1], top + _get_half_height(variant)), other_count
