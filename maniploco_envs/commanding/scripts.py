"""The script of each job. Scripts use on-board observations only."""

import itertools
import math
from functools import partial

import numpy as np

from ..math import geometry as g
from ..robots.legged_params import DT
from ..tasks.jobs.things import CUP_WIDTH
from ..tasks.jobs.wipe import FACE
from .moves import Move, Pilot, Script

THROW_RANGE = 0.86  # m
RELEASE_LEAD_ANGLE = 0.18  # rad
SWING_ANGULAR_SPEED = 2.57  # rad/s; the waist saturates in a faster swing
HOVER_DISTANCE = 0.018  # m
SMOOTHING_FACTOR = 0.15  # fraction per step; an abrupt stop makes the arm oscillate
LONG_ARM_REACH = 0.85  # m; the WidowX has less
# The standoff in metres, and the hand's pitch for a cup on the ground and on a table.
SHORT_ARM_GRASP = 0.41, (1.0, 0.85)
LONG_ARM_GRASP = 0.46, (1.2, 1.0)
UP = np.array([0.0, 0.0, 1.0])
# The hand stays low: the policy was not trained to point it down from above the arm's base.
SEARCH_POSES = (
    ((0.3, 0, 0.15), 0.25, 0),
    ((0.3, 0, 0.04), 0.9, 0),
    ((0.2, 0.19, 0.04), 0.9, 0.75),
    ((0.2, -0.19, 0.04), 0.9, -0.75),
)


def compute_azimuth(point: np.ndarray) -> float:
    return math.atan2(point[1], point[0])


def pick(pilot: Pilot) -> Move:
    """Find the cup, approach it, grasp it and lift it. Retry if the grasp is lost."""
    seen = pilot.seen
    yield from pilot.grip(False, 0)
    for search_pose in itertools.cycle(SEARCH_POSES):  # a camera may have to find the cup first
        if seen["target"].any():
            break
        pilot.hand(*search_pose, speed=0.8)
        yield from pilot.wait(0.7)

    def aim_camera() -> None:
        x, y, z = seen["target"]
        hand = (0.3, np.clip(y, -0.1, 0.1), max(z + 0.25, 0.05) if x < 0.8 else 0.25)
        pilot.hand(
            hand, min(1.1, math.atan2(hand[2] - z, x - 0.2) - 0.25), np.clip(math.atan2(y, max(x, 0.4)), -0.5, 0.5)
        )

    standoff, pitches = LONG_ARM_GRASP if pilot.robot_params["workspace"][0, 1] > LONG_ARM_REACH else SHORT_ARM_GRASP
    while True:
        yield from pilot.walk_up(standoff, aim_camera)
        pitch, yaw = np.interp(seen["target"][2], (-0.4, -0.1), pitches), compute_azimuth(seen["target"])
        outward = -np.array([math.cos(pitch) * math.cos(yaw), math.cos(pitch) * math.sin(yaw), -math.sin(pitch)])
        grasp_offset = pilot.compute_grasp_position(0.03 * UP, CUP_WIDTH, pitch, yaw)
        for offset, speed in ((0.11, 0.5), (0.0, 0.15)):
            yield from pilot.reach(lambda: seen["target"] + grasp_offset + offset * outward, pitch, yaw, speed, 0.008)  # noqa: B023
        yield from pilot.grip(True, 0.25)
        lift_position = seen["hand_pos"] + 0.17 * UP
        yield from pilot.reach(lift_position.copy, pitch, yaw, 0.3)
        while seen["finger_gap"] > CUP_WIDTH / 2:
            yield
        yield from pilot.grip(False)


def place(pilot: Pilot) -> Move:
    """Lower the held cup onto the target, release it and retract the hand."""
    seen = pilot.seen
    yield from pilot.walk_up(0.5, lambda: pilot.hand((0.45, 0.0, seen["target"][2] + 0.15), 0.0, speed=0.3))
    yaw = compute_azimuth(seen["target"])

    def compute_hand_target(height: float) -> np.ndarray:
        return seen["target"] + height * UP + seen["hand_pos"] - seen["object"]

    for height, speed in ((0.04, 0.3), (0.0, 0.08)):
        yield from pilot.reach(partial(compute_hand_target, height), 0.0, yaw, speed, 0.004)
    yield from pilot.grip(False, 0.3)
    retreat_position = seen["hand_pos"] - 0.08 * np.array([math.cos(yaw), math.sin(yaw), -0.5])
    yield from pilot.reach(retreat_position.copy, 0.0, yaw, 0.2)


def press(pilot: Pilot) -> Move:
    """Approach the button and press it repeatedly, each time corrected by the last miss."""
    seen = pilot.seen
    # A high button is within reach only from nearer, with the hand pointing upward.
    standoff = float(np.interp(seen["target"][2], (0.25, 0.45), (0.5, 0.44)))
    pitch = float(np.interp(seen["target"][2], (0.2, 0.45), (0.0, -0.6)))
    yield from pilot.walk_up(standoff, lambda: pilot.hand((0.33, 0.0, seen["target"][2]), pitch))
    correction = np.zeros(3)
    while True:
        for depth, speed in ((-0.06, 0.4), (0.02, 0.1)):
            offset = correction + depth * pilot.inward
            yield from pilot.reach(lambda: seen["target"] + offset, pitch, pilot.heading, speed)  # noqa: B023
        correction = np.clip(correction + seen["target"] - seen["hand_pos"], -0.04, 0.04)


def throw(pilot: Pilot) -> Move:
    """Swing sideways and upward, which adds two joint speeds, and release when the ball moves toward the bin."""
    seen, bearing = pilot.seen, 0.0

    def set_swing_pose(angle: float, speed: float) -> None:
        elevation, azimuth = 0.9 * angle - 0.5, bearing + angle - 1.85
        # The roll aligns the gap between the fingers with the ball's path.
        pilot.hand(g.from_spherical((0.7, elevation, azimuth)), -elevation, azimuth, speed, roll=-0.8)

    pilot.hand(g.from_spherical((0.45, 0.0, -1.5)), 0.0, -1.5, 1.0)  # turn before extending, to stay clear of the bin
    yield from pilot.wait(0.5)
    yield from pilot.walk_up(THROW_RANGE, lambda: set_swing_pose(0.0, 0.5))
    bearing = compute_azimuth(seen["target"])
    for _ in pilot.wait(3.0):
        set_swing_pose(0.0, 0.5)
        yield
        if math.dist(seen["hand_pos"], pilot.request["position"]) < 0.04:
            break
    yield from pilot.wait(0.4)
    for angle in np.cumsum(np.minimum(SWING_ANGULAR_SPEED, 0.5 * np.arange(1, 40))) * DT:
        set_swing_pose(angle, 5.0)
        yield
        # The swing's tangent is less noisy than the ball's motion over one step.
        tangent = compute_azimuth(seen["object"]) + math.pi / 2
        if tangent > compute_azimuth(seen["target"] - seen["object"]) - RELEASE_LEAD_ANGLE:
            break
    yield from pilot.grip(False)


def wipe(pilot: Pilot) -> Move:
    """Press on the nearest mark, deeper while it remains. Dragging would pull the eraser from the fingers."""
    seen = pilot.seen
    yield from pilot.walk_up(0.46, lambda: pilot.hand((0.32, 0.0, seen["target"][2]), 0.0))
    depth, hand_target = -HOVER_DISTANCE, seen["hand_pos"].copy()
    while True:
        mark, inward = seen["mark"].copy(), pilot.inward
        lateral_error = mark - seen["object"] - (mark - seen["object"]) @ inward * inward
        is_aligned = np.abs(lateral_error).max() < 0.03 and depth < 0.03
        depth = depth + 0.003 if is_aligned else -HOVER_DISTANCE
        is_touching = (mark - seen["object"]) @ inward < 0.005
        hand_target += SMOOTHING_FACTOR * (
            mark - lateral_error * (is_touching and not is_aligned) + (depth - FACE) * inward - hand_target
        )
        pilot.hand(hand_target, 0.0, pilot.heading, 0.4)
        yield


SCRIPTS: dict[str, Script] = {f"legged-{script.__name__}": script for script in (pick, place, press, throw, wipe)}
