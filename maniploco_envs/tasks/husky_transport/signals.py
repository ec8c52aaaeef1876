"""The signals that HuskyTransport adds to those of `tasks/husky/signals.py`."""

import math

from ...core.fields import Signal
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ..husky.events import OBJECT
from ..husky.params import DT
from ..husky.terminations import LIFT

SIGNALS = (
    Signal("has_picked", "", "1 once the object has been held 0.1 m over its desk"),
    Signal("mark_distance", "m", "horizontally from the object to the mark"),
    Signal("other_toppled", "", "1 in the step of that failure"),
    Signal("mark_pos", "m", "where the object's centre belongs, world frame", (3,)),
    Signal("mark_offset", "m", "of the mark from its ideal position, base frame", (2,)),
    Signal("mark_bearing", "rad", "base frame"),
    Signal("height_over_mark", "m", "of the object's centre"),
    Signal("object_tilt", "rad", "from upright"),
    Signal("object_speed", "m/s", "over one step"),
    Signal("last_object_pos", "m", "world frame", (3,)),
    Signal("placed_steps", "", "for how many steps the object has stood released on the mark"),
    Signal("other_count", "", "the number of other objects"),
)


@compiled
def compute_tilt(quat: g.Quat) -> float:
    return math.acos(g.clamp(g.rotate(quat, (0.0, 0.0, 1.0))[2], -1.0, 1.0))


@compiled
def compute_transport_signals(out: Record, pick: Record, state: Record, params: Record, is_first: bool) -> None:
    """Fill `out`, given the signals `pick` of HuskyPick."""
    pos, mark = g.vec(pick.object_pos), g.vec(out.mark_pos)
    out.has_picked = not is_first and (out.has_picked > 0 or (pick.gripping > 0 and pick.lift_height > LIFT))
    out.mark_distance, out.height_over_mark = math.hypot(pos[0] - mark[0], pos[1] - mark[1]), pos[2] - mark[2]
    x, y, _ = g.quat_rotate_inverse(g.quat(state.base_quat), g.sub(mark, g.vec(state.base_pos)))
    g.copy_into(out.mark_offset, (x - params.stand_off[0], y - params.stand_off[1]))
    out.mark_bearing = math.atan2(y, x)
    out.object_tilt = compute_tilt(g.quat(state.prop_pose[OBJECT, 3:]))
    out.object_speed = 0.0 if is_first else g.norm(g.sub(pos, g.vec(out.last_object_pos))) / DT
    g.copy_into(out.last_object_pos, pos)
