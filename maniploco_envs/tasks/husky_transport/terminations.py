"""Success and failure in HuskyTransport. The terms that end an episode on them are HuskyPick's."""

import math

import numpy as np

from ...math import geometry as g
from ...math.compiled import Records, compiled
from ..husky.observations import PAIR, PALM, THUMB
from ..husky.terminations import HOLD_STEPS, get_desk_height
from .events import FIRST_OTHER
from .signals import compute_tilt, compute_transport_signals

MARK_TOLERANCE = 0.05  # m
MAX_HEIGHT_ERROR = 0.01  # m
MAX_UPRIGHT_TILT = math.radians(10)
TOPPLED_TILT = math.radians(45)
MAX_RESTING_SPEED = 0.02  # m/s


@compiled
def update_outcomes(
    signal_buffer: Records,
    pick_signals: Records,
    states: Records,
    setups: Records,
    robot_params: Records,
    is_first: bool,
    env_ids: np.ndarray,
) -> None:
    """Fill `signal_buffer`, and replace HuskyPick's success. Its failures still apply."""
    for env_index in env_ids:
        out, pick, state = signal_buffer[env_index], pick_signals[env_index], states[env_index]
        compute_transport_signals(out, pick, state, robot_params[0], is_first)
        out.other_toppled = 0.0
        for index in range(int(out.other_count)):
            pose = state.prop_pose[FIRST_OTHER + index]
            if compute_tilt(g.quat(pose[3:])) > TOPPLED_TILT or pose[2] < get_desk_height(setups[env_index]):
                out.other_toppled = pick.failed = 1.0
        peak = state.peak_contact_force
        is_placed = (
            out.mark_distance < MARK_TOLERANCE
            and abs(out.height_over_mark) < MAX_HEIGHT_ERROR
            and out.object_tilt < MAX_UPRIGHT_TILT
            and out.object_speed < MAX_RESTING_SPEED
            and peak[THUMB] + peak[PAIR] + peak[PALM] == 0
        )
        out.placed_steps = out.placed_steps + 1 if is_placed else 0
        pick.is_success = out.placed_steps > HOLD_STEPS and not pick.failed
