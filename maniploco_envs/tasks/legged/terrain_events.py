"""Samples each episode's ground and start pose, and moves an environment between the curriculum's levels."""

import math
from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Record, Records, compiled
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from ...robots.legged import FOOT_COUNT
from ...robots.legged_params import DT
from ...terrains.ground import FIELD, PLANE, STAIRS, get_ground_height, is_flat
from ...terrains.terrain import LEVEL_COUNT, MAX_VARIANTS

START_CLEARANCE = 0.002  # m
START_HEADING_HALF_RANGE = 0.3  # rad from straight up or down a slope or stairs
LANDING_HALF_LENGTH = 0.4  # m, for the Go1
PROMOTION_FRACTION = 0.7  # of the commanded distance
DEMOTION_FRACTION = 0.4
MIN_COMMANDED_DISTANCE = 0.5  # m

CURRICULUM = np.dtype(
    [
        ("levels", "i8", MAX_VARIANTS),
        ("variant", "i8"),  # the current episode's
        ("commanded_distance", "f8"),
        ("covered_distance", "f8"),  # along the commanded direction
        ("has_fallen", "f8"),
    ]
)


@compiled
def record_progress(curriculum: Record, signals: Record) -> None:
    """Add one step to the episode's result."""
    speed = math.hypot(signals.vx_command, signals.vy_command)
    if speed:
        along = signals.base_lin_vel_h[0] * signals.vx_command + signals.base_lin_vel_h[1] * signals.vy_command
        curriculum.commanded_distance += speed * DT
        curriculum.covered_distance += min(along / speed, speed) * DT
    curriculum.has_fallen = signals.fallen


@compiled
def update_level(curriculum: Record) -> None:
    """Change the level of the last episode's variant by its result, and clear that result."""
    change = 0
    if curriculum.has_fallen:
        change = -1
    elif curriculum.commanded_distance > MIN_COMMANDED_DISTANCE:
        fraction = curriculum.covered_distance / curriculum.commanded_distance
        change = 1 if fraction > PROMOTION_FRACTION else -1 if fraction < DEMOTION_FRACTION else 0
    curriculum.levels[curriculum.variant] = max(0, min(curriculum.levels[curriculum.variant] + change, LEVEL_COUNT - 1))
    curriculum.commanded_distance = curriculum.covered_distance = curriculum.has_fallen = 0.0


@compiled
def sample_ground(
    ground: Record, curriculum: Record, variants: Records, has_curriculum: bool, params: Record, rng_state: Any
) -> None:
    """Choose a variant, which is stored in `curriculum`, and fill `ground`."""
    remainder, index = random.sample_uniform(rng_state, 0.0, 1.0), 0
    while index < len(variants) - 1 and remainder >= variants[index].probability:
        remainder -= variants[index].probability
        index += 1
    curriculum.variant = index
    variant = variants[index]
    copy_ground(ground, variant.ground)
    levels_below_top = LEVEL_COUNT - 1 - curriculum.levels[index] if has_curriculum else 0
    if ground.kind == FIELD:
        ground.field -= levels_below_top
        ground.offset -= levels_below_top * ground.row_count * ground.column_count
        return
    height = random.sample_range(rng_state, variant.height) * (1 - levels_below_top / LEVEL_COUNT)
    ground.height = math.tan(height) if ground.kind == PLANE else height
    ground.cell_size = random.sample_range(rng_state, variant.cell_size)
    ground.seed = random.next_bits(rng_state)
    if ground.kind == STAIRS:
        ground.landing_cells = math.ceil(LANDING_HALF_LENGTH * params.height_scale / ground.cell_size - 0.5)


@compiled
def copy_ground(out: Record, ground: Record) -> None:
    out.kind, out.height, out.cell_size, out.smoothing = ground.kind, ground.height, ground.cell_size, ground.smoothing
    out.landing_cells, out.seed, out.field = ground.landing_cells, ground.seed, ground.field
    out.offset, out.row_count, out.column_count = ground.offset, ground.row_count, ground.column_count


@compiled
def sample_base_pose(
    start: Record, params: Record, ground: Record, heights: np.ndarray, start_radius: float, rng_state: Any
) -> None:
    """Stand the robot with its lowest foot just above the ground. It faces up or down a slope or stairs."""
    radius = start_radius if ground.kind == FIELD else 0.0 if ground.kind in (PLANE, STAIRS) else ground.cell_size / 2
    x, y = random.sample_symmetric(rng_state, radius), random.sample_symmetric(rng_state, radius)
    yaw = random.sample_symmetric(rng_state, math.pi)
    quat = g.from_yaw(yaw)
    if ground.kind in (PLANE, STAIRS) and not is_flat(ground):
        deviation = START_HEADING_HALF_RANGE * (2 * abs(yaw) / math.pi - 1)
        incline = math.atan(ground.height) if ground.kind == PLANE else 0.0
        quat = g.multiply(g.from_rpy(0.0, -incline, 0.0), g.from_yaw(deviation + (math.pi if yaw < 0 else 0.0)))
    z = 0.0 if ground.kind != FIELD else min(0.0, get_ground_height(ground, heights, x, y))
    margin = 0.0 if ground.kind == FIELD else 2 * params.foot_radius  # keeps a foot out of a box beside it
    jacobian = allocate_jacobian()
    for leg in range(FOOT_COUNT):
        foot = g.rotate(quat, compute_tip_pose(params.legs[leg], start.joint_pos, jacobian)[0])
        for dx, dy in ((-margin, -margin), (-margin, margin), (margin, -margin), (margin, margin)):
            height = get_ground_height(ground, heights, x + foot[0] + dx, y + foot[1] + dy)
            z = max(z, height + params.foot_radius - foot[2])
    g.copy_into(start.base_pos, (x, y, z + START_CLEARANCE))
    g.copy_into(start.base_quat, quat)
