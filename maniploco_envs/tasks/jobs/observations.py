"""The observation key `work`. The other keys are in `tasks/legged/observations.py`."""

import math

import numpy as np

from ...core.fields import Field
from ...math import geometry as g
from ...math.compiled import Records, compiled
from ...robots.legged_params import DT

WORK = "work"
FIXED_FIELDS = (
    Field("elapsed", 1, "s", "", 1e4, "since the reset"),
    Field("finger_gap", 1, "m", "", 1, "between the pads"),
    Field("hand_pos", 3, "m", "goal", 2, "by kinematics"),
    Field("target_heading", 2, "", "goal", 1, "cosine and sine of the direction that leads into the work"),
)
"""Each job's points follow them."""


@compiled
def write_work_observations(
    out: np.ndarray,
    legged_observations: Records,
    env_states: Records,
    finger_gaps: np.ndarray,
    points: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    """Fill `out` (num_envs, width). `points` (num_envs, points, 4) are positions and headings in the goal frame."""
    for env_index in env_ids:
        env, error, heading = env_states[env_index], legged_observations[env_index].hand_error, points[env_index, 0, 3]
        hand_pos = g.sub(
            g.vec(env.command.goal_pos), (np.float64(error[0]), np.float64(error[1]), np.float64(error[2]))
        )
        values = (env.steps * DT, finger_gaps[env_index], *hand_pos, math.cos(heading), math.sin(heading))
        g.copy_into(out[env_index], values)
        for index in range(points.shape[1]):
            g.copy_into(out[env_index, len(values) + 3 * index :], g.vec(points[env_index, index]))
