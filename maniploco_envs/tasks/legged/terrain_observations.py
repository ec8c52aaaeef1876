"""Observations of the ground: the optional height scan, and the privileged fields of the terrain task."""

import numpy as np

from ...core.fields import Field
from ...math import geometry as g
from ...math.compiled import Record, Records, compiled
from ...robots.legged import FOOT_COUNT
from ...robots.symmetry import POLAR, Mirror
from ...terrains.ground import get_ground_height

HEIGHT_SCAN = "height_scan"
SCAN_X_COUNT = 11
SCAN_Y_COUNT = 7
SCAN_SPACING = 0.1  # m, for the Go1
EDGE_DISTANCES = (-0.15, -0.07, 0.07, 0.15)  # m ahead of a foot

SCAN_FIELD = Field(
    HEIGHT_SCAN,
    SCAN_X_COUNT * SCAN_Y_COUNT,
    "m",
    "heading",
    5,
    "the ground's height over the soles of the default stance, on an 11 × 7 grid: back to front, each right to left",
    HEIGHT_SCAN,
)
PRIVILEGED_FIELDS = (
    Field("ground_slope", 2, "", "heading", 2, "the smoothed ground's rise per metre, forward and leftward", POLAR[:2]),
    Field("ground_step", 1, "m", "", 1, "the height of this episode's steps, or of its tallest box", (1,)),
    Field("foot_height", FOOT_COUNT, "m", "world", 1, "of each sole over the ground", "feet"),
    Field(
        "foot_edges",
        len(EDGE_DISTANCES) * FOOT_COUNT,
        "m",
        "heading",
        1,
        "the ground's rise from each foot to 15 and 7 cm behind it, and to 7 and 15 cm ahead",
        "foot_edges",
    ),
)


def build_terrain_mirrors(feet: Mirror) -> dict[str, Mirror]:
    """Return the mirrors that this module's fields name, given that of the four feet."""
    scan = np.arange(SCAN_FIELD.width).reshape(SCAN_X_COUNT, SCAN_Y_COUNT)[:, ::-1].ravel()
    return {
        HEIGHT_SCAN: Mirror(scan, np.ones(len(scan), int)),
        "foot_edges": Mirror.concatenate([feet] * len(EDGE_DISTANCES)),
    }


@compiled
def write_height_scans(
    scans: Records,
    env_states: Records,
    signal_buffer: Records,
    robot_params: Records,
    heights: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    params = robot_params[0]
    spacing = SCAN_SPACING * params.height_scale
    for index in env_ids:
        base_pos = g.vec(signal_buffer[index].base_pos)
        heading = g.from_yaw(g.to_rpy(g.quat(signal_buffer[index].base_quat))[2])
        for point in range(SCAN_X_COUNT * SCAN_Y_COUNT):
            offset = (point // SCAN_Y_COUNT - SCAN_X_COUNT // 2, point % SCAN_Y_COUNT - SCAN_Y_COUNT // 2)
            x, y, z = g.add(base_pos, g.rotate(heading, (spacing * offset[0], spacing * offset[1], 0.0)))
            height = get_ground_height(env_states[index].ground, heights, x, y)
            scans[index].height_scan[point] = height - z + params.standing_height


@compiled
def write_privileged_terrain(out: Record, signals: Record, ground: Record, heights: np.ndarray) -> None:
    g.copy_into(out.ground_slope, signals.ground_slope)
    out.ground_step[0] = ground.height if ground.cell_size else 0.0
    g.copy_into(out.foot_height, signals.foot_height)
    forward = g.rotate(g.from_yaw(g.to_rpy(g.quat(signals.base_quat))[2]), (1.0, 0.0, 0.0))
    for leg in range(FOOT_COUNT):
        x, y, _ = g.vec(signals.foot_pos[leg])
        height = get_ground_height(ground, heights, x, y)
        for index, distance in enumerate(EDGE_DISTANCES):
            other_height = get_ground_height(ground, heights, x + distance * forward[0], y + distance * forward[1])
            out.foot_edges[index * FOOT_COUNT + leg] = other_height - height
