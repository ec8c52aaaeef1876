"""The observation key `transport`. The key `state` is that of `tasks/husky/observations.py`."""

import math

import numpy as np

from ...core.fields import Field
from ...math import geometry as g
from ...math.compiled import Records, compiled
from ..husky.events import DESK, OBJECT
from ..husky.observations import CLOSE_UP_SCALE
from .events import FIRST_OTHER, OBJECT_NAMES, OTHER_NAMES, SECOND_DESK, VARIANTS

TRANSPORT = "transport"
OTHER_COUNT = len(OTHER_NAMES)
FIELDS = (
    Field("object_name", len(OBJECT_NAMES), "", "", 1, f"1 for the object to carry: {', '.join(OBJECT_NAMES)}"),
    Field("object_height", 1, "m", "", 1, ""),
    Field("mark_in_base", 3, "m", "base", 25, "where the object's centre belongs"),
    Field("mark_bearing", 1, "rad", "base", math.pi, "its direction"),
    Field("mark_from_object", 3, "m", "base", 25, "from the object's observed centre"),
    Field("mark_close_up", 3, "", "base", 1, f"tanh of the same over {CLOSE_UP_SCALE} m"),
    Field("desks", 4, "m", "base", 25, "x and y of the first desk's centre, and of the second's"),
    Field("others", 4 * OTHER_COUNT, "m", "base", 25, "each other object's centre and height; zeros if it is absent"),
)


@compiled
def write_transport_observations(
    outputs: Records,
    pick_observations: Records,
    signal_buffer: Records,
    states: Records,
    setups: Records,
    choices: Records,
    env_ids: np.ndarray,
) -> None:
    half_sizes = choices[0].half_size
    for env_index in env_ids:
        out, state, variants = outputs[env_index], states[env_index], setups[env_index].prop_variant
        base_pos, to_base = g.vec(state.base_pos), g.inverse(g.quat(state.base_quat))
        for index, variant in enumerate(VARIANTS):
            out.object_name[index] = variant == variants[OBJECT]
        out.object_height[0] = 2 * half_sizes[variants[OBJECT], 2]
        mark = g.rotate(to_base, g.sub(g.vec(signal_buffer[env_index].mark_pos), base_pos))
        g.copy_into(out.mark_in_base, mark)
        out.mark_bearing[0] = math.atan2(mark[1], mark[0])
        for axis in range(3):
            out.mark_from_object[axis] = offset = mark[axis] - pick_observations[env_index].object_in_base[axis]
            out.mark_close_up[axis] = math.tanh(offset / CLOSE_UP_SCALE)
        for index, desk in enumerate((DESK, SECOND_DESK)):
            g.copy_into(out.desks[2 * index :], g.rotate(to_base, g.sub(g.vec(state.prop_pose[desk]), base_pos))[:2])
        g.fill(out.others, 0.0)
        for index in range(int(signal_buffer[env_index].other_count)):
            pos = g.rotate(to_base, g.sub(g.vec(state.prop_pose[FIRST_OTHER + index]), base_pos))
            g.copy_into(out.others[4 * index :], (*pos, 2 * half_sizes[variants[FIRST_OTHER + index], 2]))
