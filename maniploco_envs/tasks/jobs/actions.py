"""The gripper's action. The arm's and the legs' are in `tasks/legged/actions.py`."""

import numpy as np

from ...core.fields import ActionGroup
from ...math import geometry as g
from ...math.compiled import Records, compiled
from ...robots.legged_params import DT

GRIPPER_ACTION = ActionGroup("gripper", 1, "1 closes", is_binary=True)
FINGER_SPEED = 0.3  # m/s, of each finger's target
MAX_FINGER_TARGET_ERROR = 0.0075  # m; the motor saturates there, and more would only delay a release
FINGER_BACKLASH = 0.001  # m


@compiled
def apply_gripper_actions(
    drives: Records,
    states: Records,
    actions: np.ndarray,
    finger_ids: np.ndarray,
    closed: float,
    opened: float,
    lever: float,
    env_ids: np.ndarray,
) -> None:
    """Move the fingers' targets toward `closed` where `actions` is positive, and toward `opened` elsewhere.

    `lever` converts the joints' positions to metres.
    """
    left, right = finger_ids[0], finger_ids[-1]  # the same joint for a single jaw
    max_error, backlash = MAX_FINGER_TARGET_ERROR / lever, FINGER_BACKLASH / lever
    for env_index in env_ids:
        drive, is_closing = drives[env_index], actions[env_index] > 0
        position = max(states[env_index].joint_pos[left], states[env_index].joint_pos[right])
        target = drive.target[left] + FINGER_SPEED * DT / lever * (-1.0 if is_closing else 1.0)
        target = g.clamp(max(target, position - max_error), closed, opened)
        drive.target[left] = drive.target[right] = target
        # Closed fingers lock, as a crank does at its dead point, so no object can wedge them apart.
        is_locked = is_closing and min(position, drive.upper_limit[0]) <= closed + backlash
        g.fill(drive.upper_limit, closed + backlash if is_locked else opened)
