"""LeggedWipe: erase the marks on a whiteboard, with a contact force within FORCE_RANGE."""

from typing import Any

import numpy as np

from ...math import geometry as g
from ...math.compiled import compiled
from ...physics.scene import Contact, Prop
from ...physics.state import Buffers
from ...robots.model import ALONG_X, box, cylinder
from ..legged.options import LeggedOptions
from .job import Job, seeing
from .site import Site
from .things import WALL, WALL_CENTRE, rigid

MARK_COUNT = 20
REQUIRED_MARK_COUNT = 18
PATCH_SIZE = (0.4, 0.3)
HEIGHT_RANGE = (0.5, 0.7)
FORCE_RANGE = (1.0, 15.0)
PAD_WIDTH = 0.08
HANDLE_WIDTH = 0.04
FACE = 0.04  # ahead of the handle's centre
CONTACT_TOLERANCE = 0.006  # a mark this near the pad's face is touched

ERASER = rigid(
    "eraser",
    0.06,
    box((0.054, HANDLE_WIDTH, 0.06), colour=(0.2, 0.45, 0.85)),
    box((0.016, PAD_WIDTH, PAD_WIDTH), (FACE - 0.008, 0.0, 0.0), colour=(0.25, 0.25, 0.3)),
)


class LeggedWipe(Job):
    runs_on_device = True
    groups = seeing(target="the middle of the patch", mark="the nearest mark left", object="the eraser's face")
    props = (WALL, Prop("eraser", (ERASER,)))
    contacts = (Contact("wiping", ("eraser",), ("wall",)),)
    markers = ((cylinder(0.011, 0.002, rpy=ALONG_X, colour=(0.1, 0.15, 0.6)),),) * MARK_COUNT
    focus, standoff = "mark", 0.55

    def __init__(self, options: LeggedOptions, num_envs: int) -> None:
        super().__init__(options, num_envs)
        self.marks, self.erased = np.zeros((num_envs, MARK_COUNT, 3)), np.zeros((num_envs, MARK_COUNT), bool)

    def lay_out(self, site: Site, generator: np.random.Generator) -> None:
        height = generator.uniform(*HEIGHT_RANGE)
        site.put("wall", WALL_CENTRE)
        site.mark("target", (0.0, 0.0, height))
        site.put_in_hand("eraser", HANDLE_WIDTH)
        mark_offsets = generator.uniform(-0.5, 0.5, (MARK_COUNT, 2)) * PATCH_SIZE
        self.marks[site.env_index] = [site.to_world((0.0, y, height + z)) for y, z in mark_offsets]
        self.erased[site.env_index] = False

    def judge(self, stepped: bool) -> tuple[Any, Any, Any]:
        force = self.force("wiping")
        erasing = stepped & (force >= FORCE_RANGE[0]) & (force <= FORCE_RANGE[1])
        outputs = self.erased, self.points["object"], self.points["mark"]
        self.launcher.launch(_erase_marks, self.pose("eraser"), erasing, self.marks, *outputs, self.all_env_ids)
        erased_count = self.erased.sum(1)
        return (
            np.minimum(erased_count / REQUIRED_MARK_COUNT, 1),
            erased_count >= REQUIRED_MARK_COUNT,
            self.compute_clearance(self.points["object"]) < PAD_WIDTH,
        )  # it was dropped

    def get_marker_poses(self, buffers: Buffers, env_index: int) -> list[tuple[g.Vec, g.Quat]]:
        wall_quat = g.quat(self.pose("wall")[env_index, 3:])
        return [
            ((x, y, z - 10 * is_erased), wall_quat)
            for (x, y, z), is_erased in zip(self.marks[env_index], self.erased[env_index], strict=True)
        ]


@compiled
def _erase_marks(
    poses: np.ndarray,
    erasing: np.ndarray,
    marks: np.ndarray,
    erased: np.ndarray,
    faces: np.ndarray,
    nearest: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        quat, min_distance = g.quat(poses[env_index, 3:]), np.inf
        face = g.add(g.vec(poses[env_index]), g.rotate(quat, (FACE, 0.0, 0.0)))
        g.copy_into(faces[env_index], face)
        for index in range(MARK_COUNT):
            x, y, z = offset = g.quat_rotate_inverse(quat, g.sub(g.vec(marks[env_index, index]), face))
            erased[env_index, index] |= (
                erasing[env_index] and abs(x) < CONTACT_TOLERANCE and max(abs(y), abs(z)) < PAD_WIDTH / 2
            )
            if not erased[env_index, index] and g.norm(offset) < min_distance:
                min_distance = g.norm(offset)
                g.copy_into(nearest[env_index], marks[env_index, index])
