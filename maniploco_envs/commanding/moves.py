"""The motion primitives of scripts.

A script is a generator: it reads the observation, sets its request, and yields once per control step.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record
from ..robots.legged_params import CONTROL_RATE
from ..tasks.jobs.commands import compute_approach_velocity

FIXED_JAW_CLEARANCE = 0.01  # m
CLOSING_SPEED_THRESHOLD = 0.03  # m/s
SPEED_DEADBAND = 0.1  # m/s; under a slower command, a learned gait may step in place

Move = Iterator[None]


@dataclass(frozen=True)
class Pilot:
    """A script's interface to one robot. Positions are in metres and angles in radians, in the goal frame."""

    seen: Record
    """The observation's key `work`, by field. It is updated in place at each step."""
    request: Record
    """The requested command. Each field keeps its value until it is set again."""
    robot_params: Record

    @property
    def heading(self) -> float:
        """The yaw of the observation's `target_heading`, in the goal frame."""
        return math.atan2(self.seen["target_heading"][1], self.seen["target_heading"][0])

    @property
    def inward(self) -> np.ndarray:
        """The horizontal unit vector along `heading`, which points into the target."""
        return np.array([*self.seen["target_heading"], 0.0])

    def hand(self, position: Any, pitch: float, yaw: float = 0.0, speed: float = 0.6, roll: float = 0.0) -> None:
        """Request a hand pose, approached at `speed` m/s. A positive `pitch` points down."""
        self.request["position"], self.request["rpy"], self.request["hand_speed"] = position, (roll, pitch, yaw), speed

    def compute_grasp_position(self, centre: np.ndarray, width: float, pitch: float, yaw: float) -> np.ndarray:
        """Return the hand position at which the open gripper surrounds an object of `width` at `centre`."""
        x, y, z = self.robot_params["grasp_offset"]
        y += self.robot_params["opening_side"] * (width / 2 + FIXED_JAW_CLEARANCE)
        return centre - g.rotate(g.from_rpy(0.0, float(pitch), float(yaw)), (x, y, z))

    def wait(self, seconds: float) -> Move:
        """Yield once per control step for `seconds`."""
        return itertools.repeat(None, round(seconds * CONTROL_RATE))

    def grip(self, closed: bool, seconds: float = 0.2) -> Move:
        """Close or open the gripper, then wait for `seconds`, and until slower fingers have stopped closing."""
        self.request["gripper"], previous_gap = closed, 0.0
        for _ in self.wait(seconds):
            previous_gap = float(self.seen["finger_gap"][0])
            yield
        while closed and (previous_gap - self.seen["finger_gap"][0]) * CONTROL_RATE > CLOSING_SPEED_THRESHOLD:
            previous_gap = float(self.seen["finger_gap"][0])
            yield

    def walk_up(self, standoff: float, meanwhile: Callable[[], None] = lambda: None) -> Move:
        """Walk until the target is `standoff` metres straight ahead, then stop. Call `meanwhile` at each step."""
        target = self.seen["target"]
        while any(velocity := compute_approach_velocity(float(target[0]), float(target[1]), standoff)):
            self.request["vx"] = velocity[0] + np.clip(2 * velocity[0], -SPEED_DEADBAND, SPEED_DEADBAND)
            self.request["yaw_rate"] = velocity[1]
            meanwhile()
            yield
        self.request["vx"] = self.request["yaw_rate"] = 0.0
        for _ in self.wait(0.4):
            meanwhile()
            yield

    def reach(self, where: Callable[[], Any], pitch: float, yaw: float, speed: float, within: float = 0.012) -> Move:
        """Track the position `where()` until the error is below `within` metres.

        The timeout is the nominal travel time plus 1 s.
        """
        distance = math.dist(where(), self.seen["hand_pos"])
        timeout_steps = round((distance / speed + 1.0) * CONTROL_RATE)
        for step in itertools.count(1):
            self.hand(where(), pitch, yaw, speed)
            yield
            if math.dist(where(), self.seen["hand_pos"]) < within or step >= timeout_steps:
                return


Script = Callable[[Pilot], Move]
