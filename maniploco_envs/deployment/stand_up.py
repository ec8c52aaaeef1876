"""The joint trajectory that takes a quadruped from the ground to its default stance."""

import math

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record
from ..robots.kinematics import allocate_jacobian, compute_tip_pose, step_inverse_kinematics

MIN_RAMP_SECONDS = 2.0
MAX_MEAN_SPEED = 1.0  # rad/s
MAX_STANCE_ERROR = 0.5  # rad
CROUCH_HEIGHT_FRACTION = 0.2
MAX_JOINT_OFFSET = math.pi / 2  # from the default angles; some legs have no joint limits
IK_ITERATIONS = 30
IK_DAMPING = 0.02


def raise_feet(joint_pos: np.ndarray, params: Record) -> np.ndarray:
    """Return `joint_pos` with each foot moved along the base's z axis toward the crouch's height."""
    angles = joint_pos.copy()
    max_offsets = np.maximum(MAX_JOINT_OFFSET, np.abs(joint_pos - params["default"]))
    for leg, stance in zip(params["legs"], params["stance"], strict=True):
        x, y, start_z = compute_tip_pose(leg, angles, allocate_jacobian())[0]
        for z in np.linspace(start_z, CROUCH_HEIGHT_FRACTION * stance[2], IK_ITERATIONS):
            candidate = angles.copy()
            step_inverse_kinematics(leg, candidate, (x, y, z), g.IDENTITY, 0.0, IK_DAMPING, 1.0)
            if (np.abs(candidate - params["default"]) > max_offsets).any():
                break
            angles = candidate
    return angles


class StandUpRamp:
    """Raises the feet until the trunk lies flat, moves them under the hips, and extends the legs.

    After a stop in mid-stride, the feet lie behind the hips, and extending the legs from there tips the robot forward.
    A robot that already stands moves directly to the default stance.
    """

    def __init__(self, start: np.ndarray, params: Record) -> None:
        default = params["default"]
        is_standing = np.abs(start - default)[params["arm"]["size"] :].max() < MAX_STANCE_ERROR
        crouches = [] if is_standing else [raise_feet(start, params), raise_feet(default, params)]
        self._waypoints = np.array([start, *crouches, default])
        distances = np.abs(np.diff(self._waypoints, axis=0)).max(axis=1)
        self._durations = np.maximum(MIN_RAMP_SECONDS / len(distances), distances / MAX_MEAN_SPEED)
        self.duration = float(self._durations.sum())

    def compute_target(self, elapsed: float) -> np.ndarray:
        """Return the joint angles at `elapsed` seconds. The speed is zero at each waypoint."""
        progress = ((elapsed - self._durations.cumsum()) / self._durations + 1).clip(0, 1)
        return self._waypoints[0] + (1 - np.cos(math.pi * progress)) / 2 @ np.diff(self._waypoints, axis=0)
