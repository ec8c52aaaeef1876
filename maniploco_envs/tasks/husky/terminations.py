"""The conditions that terminate a Husky episode before its time limit."""

from ...math.compiled import Record, compiled
from ...robots.objects import MAX_DESK_HEIGHT
from .events import DESK
from .observations import ARM_HIT, BASE_ON_DESK, OBJECT_ELSEWHERE
from .options import CONTROL_RATE

LIFT = 0.1  # m
HOLD_STEPS = CONTROL_RATE // 2
MAX_SLIP = 0.05  # m/s
MAX_ARM_FORCE = 100.0  # N

TERMINATIONS = {"success": lambda s: s.is_success, "failure": lambda s: s.failed}


@compiled
def get_desk_height(setup: Record) -> float:
    return setup.prop_pose[DESK, 2] + MAX_DESK_HEIGHT / 2


@compiled
def update_outcome(out: Record, env: Record, state: Record, setup: Record) -> None:
    """Fill the signals of success and failure, after `compute_signals`."""
    peak = state.peak_contact_force
    out.base_hit_desk, out.arm_hit = peak[BASE_ON_DESK] > 0, peak[ARM_HIT] > MAX_ARM_FORCE
    out.object_fell = out.object_pos[2] < get_desk_height(setup)
    out.failed = out.base_hit_desk or out.arm_hit or out.object_fell
    is_held = out.gripping and out.lift_height >= LIFT and peak[OBJECT_ELSEWHERE] == 0 and out.approach_speed < MAX_SLIP
    env.held_samples = env.held_samples + 1 if is_held else 0
    out.is_success = env.held_samples > HOLD_STEPS and not out.failed  # six samples span half a second
