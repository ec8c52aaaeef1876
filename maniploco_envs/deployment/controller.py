"""The state machine and input validation that both robots' controllers share.

A controller has no clock of its own: every call is given `now`, in seconds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import validation
from ..robots.model import Joint
from .policy import ExportedPolicy

DISARMED, RAMPING, RUNNING, STOPPED = "disarmed", "ramping", "running", "stopped"
EMERGENCY_STOP = "the emergency stop"
LIMIT_MARGIN = 0.3  # of a radian, or of a prismatic joint's range: a position further past a limit is a fault
MAX_MAGNITUDE = 1e4  # of any valid reading
MIN_TICK_TIMEOUT = 0.1  # s


@dataclass(frozen=True)
class ControllerConfig:
    """Each field is also a parameter of the policy node."""

    joint_names: Sequence[str] = ()
    """The drivers' names, in the exported file's order. Empty means the file's own."""
    sensor_timeout: float = 0.1
    """Seconds."""
    require_emergency_stop: bool = True
    """Whether motion requires messages from the emergency stop. A pressed one stops the robot either way."""
    emergency_stop_timeout: float = 1.5
    """Seconds. Clearpath's platforms publish it at 1 Hz."""
    contact_threshold: float | Sequence[float] = 0.0
    """A reading above it is contact: one value, or one for each foot or finger, in the sensor's unit."""

    def __post_init__(self) -> None:
        validation.check_number("sensor_timeout", self.sensor_timeout, 0.001, 10)
        validation.check_flag("require_emergency_stop", self.require_emergency_stop)
        validation.check_number("emergency_stop_timeout", self.emergency_stop_timeout, 0.001, 10)

    def get_contact_thresholds(self, sensor_count: int) -> np.ndarray:
        given = self.contact_threshold
        values = given if isinstance(given, Sequence) and not isinstance(given, str) else [given] * sensor_count
        if len(values) != sensor_count:
            raise ValueError(f"contact_threshold must be one number or {sensor_count}, not {len(values)}")
        return np.array([validation.check_number("contact_threshold", value) for value in values])


class Controller(ABC):
    """Starts disarmed, with no output. After a stop it outputs a halt command for `halt_seconds`, and then nothing."""

    rate: ClassVar[float]
    """The frequency, in Hz, at which `tick` must be called."""
    halt_seconds: ClassVar[float]

    def __init__(
        self, policy: ExportedPolicy, sensors: np.dtype, joints: Sequence[Joint], config: ControllerConfig
    ) -> None:
        self.policy, self.sensors, self.robot_params = policy, np.zeros(1, sensors)[0], policy.task.robot_params[0]  # type: ignore[attr-defined]
        self.config, self.joint_names = config, list(config.joint_names or (joint.name for joint in joints))
        if len(set(self.joint_names)) != len(joints) or len(self.joint_names) != len(joints):
            raise ValueError(f"joint_names must be {len(joints)} different names, for {[each.name for each in joints]}")
        self.joints, self._joint_indices = joints, {name: index for index, name in enumerate(self.joint_names)}
        self.default, self.lower, self.upper, self.speed = (
            np.array([getattr(joint, name) for joint in joints]) for name in ("default", "lower", "upper", "speed")
        )
        self._margin = LIMIT_MARGIN * np.minimum(self.upper - self.lower, 1.0)
        self.state, self.reason = DISARMED, ""
        self._timeouts: dict[str, float] = {}
        self._last_message_time: dict[str, float] = {}
        self._faults: dict[str, str] = {}
        self._last_tick_time = -math.inf
        self._halt_deadline: float | None = -math.inf
        """None from a stop until the next tick."""
        self._watch_sensors(*(f"joint {name}" for name in self.joint_names))
        if config.require_emergency_stop:
            self._timeouts[EMERGENCY_STOP] = config.emergency_stop_timeout
        self.sensors["joint_pos"] = self.default

    @property
    def is_moving(self) -> bool:
        return self.state in (RAMPING, RUNNING)

    def enable(self, now: float) -> str:
        """Start and return "", or return the reason why starting is unsafe."""
        if self.is_moving:
            return ""
        if fault := self._find_fault(now) or self._check_start_conditions(now):
            return fault
        self.reason, self._last_tick_time = "", now
        self._start(now)
        return ""

    def stop(self, reason: str) -> None:
        if self.is_moving:
            self.state, self.reason, self._halt_deadline = STOPPED, reason, None

    def tick(self, now: float) -> Any:
        """Return the command to send, or None if nothing may be sent."""
        interval, self._last_tick_time = now - self._last_tick_time, now
        if interval < 0:  # a restarted simulation: no stored time is comparable with `now`
            self._last_message_time.clear()
            self._halt_deadline = -math.inf
            self.stop(f"the clock jumped back by {-interval:.2f} s")
        elif interval > max(self.config.sensor_timeout, MIN_TICK_TIMEOUT):  # queued messages would pass as current
            self.stop(f"the control loop stalled for {interval:.2f} s (sensor_timeout={self.config.sensor_timeout:g})")
        if self.is_moving and (fault := self._find_fault(now)):
            self.stop(fault)
        if self.is_moving:
            self._update(now)
        if self.is_moving:
            return self._get_command()
        if self._halt_deadline is None:
            self._halt_deadline = now + self.halt_seconds
        return self._get_halt_command() if now < self._halt_deadline else None

    def set_fault(self, source: str, fault: str) -> None:
        """A fault stops the robot at once, and blocks `enable` until the same source reports ""."""
        if fault:
            self._faults[source] = fault
            self.stop(fault)
        else:
            self._faults.pop(source, None)

    def read_emergency_stop(self, is_pressed: bool, now: float) -> None:
        self._last_message_time[EMERGENCY_STOP] = now
        self.set_fault(EMERGENCY_STOP, f"{EMERGENCY_STOP} is pressed" if is_pressed else "")

    def read_joints(self, names: Sequence[str], pos: Sequence[float], vel: Sequence[float], now: float) -> None:
        """Take any subset of the joints, in any order. Unknown names are ignored."""
        for message_index, name in enumerate(names):
            if (index := self._joint_indices.get(name)) is not None:
                source = f"joint {name}"
                values = [each[message_index] for each in (pos, vel) if len(each) == len(names)]
                if not self._validate_reading(source, values, 2, now):
                    continue
                if self.lower[index] - self._margin[index] <= values[0] <= self.upper[index] + self._margin[index]:
                    self.sensors["joint_pos"][index], self.sensors["joint_vel"][index] = values
                else:
                    self.set_fault(source, f"{source} reads {values[0]:.3g}, which is past its limits")

    def _watch_sensors(self, *sources: str, extra_seconds: float = 0.0) -> None:
        self._timeouts |= dict.fromkeys(sources, self.config.sensor_timeout + extra_seconds)

    def _validate_reading(
        self, source: str, values: Sequence[float], value_count: int, now: float, has_quaternion: bool = False
    ) -> bool:
        """Record a valid reading's time, or set a fault. With `has_quaternion`, the last four values are one."""
        fault = ""
        if len(values) != value_count:
            fault = f"{source} has {len(values)} values, not {value_count}"
        elif not all(abs(value) < MAX_MAGNITUDE for value in values):
            fault = f"{source} has a value that is not finite, or exceeds {MAX_MAGNITUDE:g}"
        elif has_quaternion and abs(math.hypot(*values[-4:]) - 1) > 0.05:
            fault = f"{source} has a quaternion whose length is not 1"
        else:
            self._last_message_time[source] = now
        self.set_fault(source, fault)
        return not fault

    def _find_fault(self, now: float) -> str:
        if self._faults:
            return next(iter(self._faults.values()))
        for source, timeout in self._timeouts.items():
            if (age := now - self._last_message_time.get(source, -math.inf)) <= timeout:
                continue
            if math.isinf(age):
                hint = " (require_emergency_stop=true)" if source == EMERGENCY_STOP else ""
                return f"no message received for {source}{hint}"
            parameter = "emergency_stop_timeout" if source == EMERGENCY_STOP else "sensor_timeout"
            return f"{source} is stale: no message for {age:.2f} s ({parameter}={getattr(self.config, parameter):g})"
        return ""

    def _compute_action(self, is_first_step: bool) -> np.ndarray | None:
        """Return the policy's action for `policy.observation_buffer`, or stop and return None."""
        if np.isfinite(action := self.policy.compute_action(is_first_step)).all():
            return action
        self.stop("the policy's action is not finite")
        return None

    def _warm_up(self, times: Sequence[float]) -> None:
        """Run on placeholder readings, so that JIT compilation does not stall the moving robot."""
        self._start(0.0)
        for now in times:
            self._update(now)
        self.state, self.reason, self._halt_deadline = DISARMED, "", -math.inf

    def _check_start_conditions(self, now: float) -> str:
        """Return the reason why this robot may not start although its inputs are valid, or ""."""
        return ""

    @abstractmethod
    def _start(self, now: float) -> None: ...

    @abstractmethod
    def _update(self, now: float) -> None: ...

    @abstractmethod
    def _get_command(self) -> Any: ...

    @abstractmethod
    def _get_halt_command(self) -> Any: ...
