"""Plans a trot: the trunk's posture and each foot's position on the ground, in the heading frame.

Lengths are those for the Go1, and scale with the robot's height.
"""

import math

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..robots.legged import FOOT_COUNT
from ..robots.legged_params import DT, get_shoulder_offset
from .gait_clock import SWING_FRACTION, compute_swing_progress

LEAD = 0.073  # cycles by which targets lead the gait clock, for the lag of the PD controllers

COMMAND_RATE = 0.4  # low-pass filter coefficient, per step
VELOCITY_RATE = 0.33  # low-pass filter coefficient, per step
POSTURE_RATE = 0.12  # low-pass filter coefficient, per step
TRIM_RATE = 0.04  # gain of an integrator that corrects the stride
YAW_TRIM_RATE = 0.012  # gain of an integrator that corrects the stride
STRIDE_GAIN = 0.83
NEUTRAL_STANCE_FRACTION = 0.43  # the fraction of its stance at which a foot passes its nominal position
SETBACK = 0.019
WIDENING = 0.04
CAPTURE_GAINS = (0.15, 0.03)  # s: from the base's velocity error to a foot's landing offset
LOAD_OFFSET_GAINS = (1.0, 0.75)
MAX_STEP = (0.24, 0.2)
# Under a zero command, the robot still steps if any of these thresholds is exceeded.
STEP_SPEED_THRESHOLD = 0.3  # m/s
STEP_TILT_THRESHOLD = 0.12  # rad
STEP_LOAD_THRESHOLD = 0.07  # m from the feet's centre to the load's
REACH_THRESHOLD = 0.95  # fraction of the arm's length, beyond which the trunk moves toward the goal
CROUCH_GAIN = 1.1
MAX_RISE = 0.045
MAX_CROUCH = 0.1
MAX_LEAN = 0.2

TROT = np.dtype(
    [
        *((name, "f8") for name in ("vx", "yaw_rate", "vx_trim", "yaw_trim", "crouch")),
        ("velocity", "f8", 2),
        ("lean", "f8", 2),  # the target roll and pitch
        ("excess_tilt", "f8", 2),
        ("imbalance", "f8", 2),  # the load's centre minus the feet's
        ("feet", "f8", (FOOT_COUNT, 2)),  # offsets from the default stance
    ]
)


@compiled
def reset_trot(trot: Record) -> None:
    trot.vx = trot.yaw_rate = trot.vx_trim = trot.yaw_trim = trot.crouch = 0.0
    g.fill(trot.velocity, 0.0)
    g.fill(trot.lean, 0.0)
    for leg in range(FOOT_COUNT):
        g.fill(trot.feet[leg], 0.0)


@compiled
def update_balance(
    trot: Record, command: Record, sensors: Record, odometry: np.ndarray, load: Record, params: Record
) -> bool:
    """Update the posture and the balance errors. Returns whether a standing robot must step."""
    if params.arm.size:
        _update_posture(trot, g.vec(command.goal_pos), params)
    for axis in range(2):
        trot.velocity[axis] += VELOCITY_RATE * (odometry[axis] - trot.velocity[axis])
        trot.excess_tilt[axis] = g.clamp(sensors.tilt[axis] - trot.lean[axis], -0.6, 0.6)
        foot_sum = 0.0
        for leg in range(FOOT_COUNT):
            foot_sum += trot.feet[leg, axis]
        trot.imbalance[axis] = load.centre[axis] - foot_sum / FOOT_COUNT
    return (
        _compute_norm(trot.velocity) > STEP_SPEED_THRESHOLD
        or _compute_norm(trot.excess_tilt) > STEP_TILT_THRESHOLD
        or _compute_norm(trot.imbalance) > STEP_LOAD_THRESHOLD * params.height_scale
    )


@compiled
def advance_trot(trot: Record, clock: Record, command: Record, sensors: Record, load: Record, params: Record) -> None:
    """Filter the velocity command, update the stride integrators, and move each foot's target by one step."""
    trot.vx += COMMAND_RATE * (command.vx - trot.vx)
    trot.yaw_rate += COMMAND_RATE * (command.yaw_rate - trot.yaw_rate)
    excess_speed = (g.clamp(trot.velocity[0] - trot.vx, -1.0, 1.0), g.clamp(trot.velocity[1], -1.0, 1.0))
    trot.vx_trim = clock.walking * g.clamp(trot.vx_trim - TRIM_RATE * excess_speed[0], -0.15, 0.15)
    yaw_rate_error = sensors.angular_velocity[2] - trot.yaw_rate
    trot.yaw_trim = clock.walking * g.clamp(trot.yaw_trim - YAW_TRIM_RATE * yaw_rate_error, -0.4, 0.4)
    for leg in range(FOOT_COUNT):
        _update_foot_target(trot, clock, leg, excess_speed, load, params)


@compiled
def _compute_norm(pair: np.ndarray) -> float:
    return math.hypot(pair[0], pair[1])


@compiled
def _update_posture(trot: Record, goal: g.Vec, params: Record) -> None:
    """Crouch, rise and lean toward a goal beyond REACH_THRESHOLD."""
    shoulder_offset = get_shoulder_offset(goal, params)
    x, y, z = g.scale(
        shoulder_offset, max(0.0, 1 - REACH_THRESHOLD * params.arm_length / max(g.norm(shoulder_offset), 1e-6))
    )
    trot.crouch += POSTURE_RATE * (g.clamp(-CROUCH_GAIN * z, -MAX_RISE, MAX_CROUCH) - trot.crouch)
    for axis, lean in enumerate((-y, x)):  # a radian for each metre
        trot.lean[axis] += POSTURE_RATE * (g.clamp(lean, -MAX_LEAN, MAX_LEAN) - trot.lean[axis])


@compiled
def _update_foot_target(
    trot: Record, clock: Record, leg: int, excess_speed: tuple[float, float], load: Record, params: Record
) -> None:
    """Move the foot backward. In swing, also steer it to land around the load and against the velocity error."""
    foot, stance_pos, scale = trot.feet[leg], g.vec(params.stance[leg]), params.height_scale
    progress, widening = compute_swing_progress(clock, leg, LEAD), math.copysign(WIDENING * scale, stance_pos[1])
    yaw_rate = STRIDE_GAIN * trot.yaw_rate + trot.yaw_trim
    sweep = (STRIDE_GAIN * trot.vx + trot.vx_trim - yaw_rate * (stance_pos[1] + widening), yaw_rate * stance_pos[0])
    blend_fraction = seconds = 0.0
    if progress < 1:
        # The fraction of the remaining distance that a half cosine covers in this step.
        next_progress = min(1.0, progress + params.gait_frequency * DT / SWING_FRACTION)
        blend_fraction = (
            1 - (1 + math.cos(math.pi * next_progress)) / (1 + math.cos(math.pi * progress) + 1e-9)
        ) * min(1.0, 2 * clock.walking)
        seconds = (
            SWING_FRACTION * (1 - progress) + NEUTRAL_STANCE_FRACTION * (1 - SWING_FRACTION)
        ) / params.gait_frequency
    for axis, nominal_offset in enumerate((-clock.walking * SETBACK * scale, widening)):
        swept = foot[axis] - clock.walking * sweep[axis] * DT
        landing_offset = clock.walking * (
            sweep[axis] * seconds + CAPTURE_GAINS[axis] * math.sqrt(scale) * excess_speed[axis]
        )
        target_pos = nominal_offset + LOAD_OFFSET_GAINS[axis] * load.centre[axis] + landing_offset
        foot[axis] = g.clamp(
            swept + blend_fraction * (target_pos - swept), -MAX_STEP[axis] * scale, MAX_STEP[axis] * scale
        )
