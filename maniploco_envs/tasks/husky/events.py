"""Samples the initial poses of the robot, the desk and the object."""

import math
from typing import Any

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, compiled
from ...robots.kinematics import step_inverse_kinematics
from ...robots.objects import DESK_DEPTH, DESK_WIDTH, MAX_DESK_HEIGHT
from .actions import IK_DAMPING, ORIENTATION_WEIGHT
from .options import NAMES
from .params import ARM_JOINT_COUNT

DESK, OBJECT = range(2)  # the scene's props
DISTANCE = (1.3, 2.5)
BEARING_HALF_RANGE = 0.5
DESK_YAW_HALF_RANGE = 0.2
CEREAL_YAW_HALF_RANGE = 0.3
START_JOINT_HALF_RANGE = 0.1
CEREAL_BOX = NAMES.index("cereal_box")


@compiled
def sample_layout(setup: Record, params: Record, choices: Record, rng_state: Any) -> None:
    heading = g.from_yaw(random.sample_symmetric(rng_state, math.pi))
    g.copy_into(setup.base_pos, (0.0, 0.0, params.base_height))
    g.copy_into(setup.base_quat, heading)
    g.copy_into(setup.joint_pos, params.default)
    for joint in range(ARM_JOINT_COUNT):
        setup.joint_pos[joint] += random.sample_symmetric(rng_state, START_JOINT_HALF_RANGE)

    bearing = random.sample_symmetric(rng_state, BEARING_HALF_RANGE)
    object_pos = g.add(
        g.vec(params.arm_mount), g.from_spherical((random.sample_range(rng_state, DISTANCE), 0.0, bearing))
    )
    is_near_start = random.sample_bernoulli(rng_state, choices.near_starts)
    if is_near_start:
        object_pos = (
            params.stand_off[0] + random.sample_uniform(rng_state, -0.03, 0.05),
            params.stand_off[1] + random.sample_symmetric(rng_state, 0.08),
            0.0,
        )
        bearing = 0.0
    desk_yaw = bearing + random.sample_symmetric(rng_state, DESK_YAW_HALF_RANGE)

    object_index = choices.objects[int(random.sample_uniform(rng_state, 0.0, choices.count))]
    object_yaw = (
        bearing
        - desk_yaw
        + random.sample_symmetric(rng_state, CEREAL_YAW_HALF_RANGE if object_index == CEREAL_BOX else math.pi)
    )  # relative to the desk
    (half_x, half_y), half_z = _compute_footprint(choices, object_index, object_yaw), choices.half_size[object_index, 2]
    on_desk = (
        random.sample_symmetric(rng_state, DESK_DEPTH / 2 - half_x),
        random.sample_symmetric(rng_state, DESK_WIDTH / 2 - half_y),
        0.0,
    )
    centre = g.sub(object_pos, g.rotate(g.from_yaw(desk_yaw), on_desk))
    desk_height = random.sample_range(rng_state, choices.desk_height)
    setup.prop_variant[OBJECT] = object_index
    _write_prop_pose(
        setup.prop_pose[DESK], heading, (centre[0], centre[1], desk_height - MAX_DESK_HEIGHT / 2), desk_yaw
    )
    _write_prop_pose(
        setup.prop_pose[OBJECT], heading, (object_pos[0], object_pos[1], desk_height + half_z), desk_yaw + object_yaw
    )
    if is_near_start:
        width = _compute_footprint(choices, object_index, desk_yaw + object_yaw)[1]
        _start_at_object(
            setup, (object_pos[0], object_pos[1], desk_height + half_z - params.base_height), width, params, rng_state
        )


@compiled
def _compute_footprint(choices: Record, object_index: int, yaw: float) -> tuple[float, float]:
    """Return the object's half extents along x and y, when it is rotated by `yaw`."""
    half_x, half_y, _ = g.vec(choices.half_size[object_index])
    cosine, sine = (abs(math.cos(yaw)), abs(math.sin(yaw))) if choices.is_box[object_index] else (1.0, 0.0)
    return half_x * cosine + half_y * sine, half_x * sine + half_y * cosine


@compiled
def _start_at_object(setup: Record, centre: g.Vec, half_width: float, params: Record, rng_state: Any) -> None:
    """Sample a hand pose and a finger gap between almost grasping and open above the object."""
    remaining = random.sample_uniform(rng_state, 0.0, 1.0)
    hand = g.add(
        centre,
        (
            random.sample_symmetric(rng_state, 0.02 * remaining),
            random.sample_symmetric(rng_state, 0.02 * remaining),
            0.01 + 0.15 * remaining**2,
        ),
    )
    setup.joint_pos[ARM_JOINT_COUNT] = setup.joint_pos[ARM_JOINT_COUNT + 1] = min(
        half_width + 0.002 + 0.08 * remaining, params.default[ARM_JOINT_COUNT]
    )
    for _ in range(30):
        step_inverse_kinematics(
            params.arm, setup.joint_pos, hand, g.quat(params.hand_down), ORIENTATION_WEIGHT, IK_DAMPING, 0.1
        )


@compiled
def _write_prop_pose(pose: Any, heading: g.Quat, pos: g.Vec, yaw: float) -> None:
    g.copy_into(pose, g.rotate(heading, pos) + g.multiply(heading, g.from_yaw(yaw)))
