"""Decides from the Husky's own sensors whether it has picked the object, and whether finger contact is plausible."""

import math

from ..math import geometry as g
from ..math.compiled import Record
from ..tasks.husky.params import ARM_JOINT_COUNT, DT
from ..tasks.husky.terminations import HOLD_STEPS, LIFT

RELEASE_STEPS = 3  # without any contact; a shorter dropout does not restart the measurement of the lift
MAX_CONTACT_DISTANCE = 0.4  # m, from the grasp point to the object's centre
MAX_BLOCKED_STEPS = 10
MIN_OBJECT_WIDTH = 0.01  # m
MAX_BLOCKED_SPEED = 0.005  # m/s, of the gap between the fingers


class GraspMonitor:
    """Call `update` once per policy step."""

    def __init__(self) -> None:
        self.is_picked, self.fault = False, ""
        self._grasp_height = self._gap = math.inf
        self._held_step_count = self._released_step_count = self._blocked_step_count = 0

    def update(self, sensors: Record, grasp_point: g.Vec, is_closing: bool) -> None:
        contacts, gap, height = sensors["finger_contact"], sensors["joint_pos"][ARM_JOINT_COUNT:].sum(), grasp_point[2]
        self._released_step_count = 0 if contacts.any() else self._released_step_count + 1
        if contacts.all():
            self._grasp_height = min(self._grasp_height, height)
        elif self._released_step_count >= RELEASE_STEPS:
            self._grasp_height = math.inf
        is_held = contacts.all() and height - self._grasp_height >= LIFT
        self._held_step_count = self._held_step_count + 1 if is_held else 0
        # The task ends after HOLD_STEPS + 1 samples. These are taken at another phase, so its interval may contain
        # one fewer. The stopped arm then completes the hold.
        self.is_picked = self._held_step_count >= HOLD_STEPS and is_closing

        is_blocked = is_closing and gap > MIN_OBJECT_WIDTH and abs(gap - self._gap) < MAX_BLOCKED_SPEED * DT
        self._blocked_step_count = self._blocked_step_count + 1 if is_blocked and not contacts.all() else 0
        self._gap, distance = gap, math.dist(grasp_point, sensors["object_in_base"])
        if contacts.any() and distance > MAX_CONTACT_DISTANCE:
            self.fault = f"a finger reports contact {distance:.2f} m from the object"
        elif self._blocked_step_count >= MAX_BLOCKED_STEPS:
            self.fault = f"the fingers were blocked at {gap:.3f} m for {MAX_BLOCKED_STEPS * DT:g} s without contact"
