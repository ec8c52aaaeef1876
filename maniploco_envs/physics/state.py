"""The three arrays that pass between a task and an engine, each with one row per environment.

Quaternions are (w, x, y, z). Poses and velocities are those of link frames, in world axes.
Joints keep the robot's order.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..math.compiled import Records, intern_dtype
from ..terrains.ground import GROUND
from .scene import Scene


class Buffers(NamedTuple):
    setup: Records
    """The task's choices for a new episode."""
    drive: Records
    """The task's commands for one control step."""
    state: Records
    """What the engine reports after a reset or a step. NaN marks an environment whose simulation failed."""

    @classmethod
    def allocate(cls, scene: Scene, num_envs: int) -> "Buffers":
        buffers = cls(*(np.zeros(num_envs, dtype) for dtype in build_buffer_dtypes(scene)))
        buffers.setup["strength"] = buffers.setup["ground_friction"] = 1.0
        buffers.setup["ground"] = scene.terrain.build_records()["ground"][0]
        buffers.drive["upper_limit"] = [joint.upper for joint in scene.robot.self_locking_joints]
        return buffers


def build_buffer_dtypes(scene: Scene) -> tuple[np.dtype, np.dtype, np.dtype]:
    joint_count, prop_count, varied_link_count = len(scene.robot.joints), len(scene.props), len(scene.varied_links)
    pose = [("base_pos", "f8", (3,)), ("base_quat", "f8", (4,)), ("joint_pos", "f8", (joint_count,))]
    prop_poses = [("prop_pose", "f8", (prop_count, 7))]  # position, then quaternion
    setup: list[Any] = [
        *pose,
        *prop_poses,
        ("prop_variant", "i8", (prop_count,)),
        ("strength", "f8", (joint_count,)),  # scales each motor's gains
        ("ground_friction", "f8", ()),
        ("ground", GROUND, ()),
        ("link_mass", "f8", (varied_link_count,)),
        ("link_com", "f8", (varied_link_count, 3)),
        ("link_moments", "f8", (varied_link_count, 3)),
        ("link_axes", "f8", (varied_link_count, 4)),
    ]
    drive = [
        ("target", "f8", (joint_count,)),
        ("push", "f8", (3,)),  # added to the base's velocity
        ("upper_limit", "f8", (len(scene.robot.self_locking_joints),)),
    ]
    state = [
        *pose,
        ("base_lin_vel", "f8", (3,)),
        ("base_ang_vel", "f8", (3,)),
        ("joint_vel", "f8", (joint_count,)),
        ("joint_torque", "f8", (joint_count,)),  # in the last physics step
        ("contact_force", "f8", (len(scene.contact_names),)),
        ("peak_contact_force", "f8", (len(scene.contact_names) if scene.peak_forces else 0,)),
        *prop_poses,
    ]
    return intern_dtype(np.dtype(setup)), intern_dtype(np.dtype(drive)), intern_dtype(np.dtype(state))


class Physics(Protocol):
    buffers: Buffers

    def reset(self, env_ids: np.ndarray) -> None:
        """Rebuild the environments `env_ids` from `setup`, at rest and with no state from earlier episodes."""

    def step(self) -> None:
        """Advance every environment by one control step."""

    def get_state(self) -> Any:
        """Return a picklable copy of the engine's own state."""

    def set_state(self, state: Any) -> None:
        """Restore `state`, after a reset of every environment from the `setup` of that time."""

    def close(self) -> None: ...
