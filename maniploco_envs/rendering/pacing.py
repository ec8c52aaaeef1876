"""Slows a simulation to real time."""

import math
import time

MAX_LAG = 0.3  # s behind real time, beyond which the simulation does not try to catch up


class RealTimePacer:
    def __init__(self, rate: float) -> None:
        self._period = 1 / rate
        self.next_step_time = -math.inf

    def wait_for_next_step(self) -> None:
        now = time.monotonic()
        time.sleep(max(0.0, self.next_step_time - now))
        self.next_step_time = max(self.next_step_time, now - MAX_LAG) + self._period
