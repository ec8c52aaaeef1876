"""The engine interface for MuJoCo Warp.

`reset` and `step` copy the buffers between the host and the device. `queue_reset` and `queue_step` work on the
device's copies alone.
"""

import dataclasses
import math
from typing import Any

import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from mujoco.batch import MODEL_FIELDS

from ...math import geometry as g
from ...math.compiled import Records, compiled
from ...validation import UsageError
from ..mujoco.binding import BufferBinding
from ..scene import Scene
from .graph import Graph, find_device, run_on_device
from .launcher import DeviceLauncher
from .variants import align_variant_shapes

STATE_FIELDS = ("qpos", "qvel", "qacc_warmstart")
WORLD_GEOM_FIELDS = {"geom_pos": "geom_xpos", "geom_quat": "geom_xquat"}  # Warp computes these poses only once
MIN_CONTACTS = 24
CONTACTS_PER_PROP = 16
ROWS_PER_CONTACT = 6  # in the constraint matrix, at most
ROWS_PER_JOINT = 3  # its limit, its dry friction and its gear
UNBOUNDED_HALF_SIZE = 1e5  # m
OVERFLOW = mjw.OverflowType
DIVERGED = int(OVERFLOW.BADQACC)
FULL_BUFFER = int(
    OVERFLOW.NEFC
    | OVERFLOW.NJMAX_NNZ
    | OVERFLOW.BROADPHASE
    | OVERFLOW.NARROWPHASE
    | OVERFLOW.CCD
    | OVERFLOW.CONTACT_MATCH
)


class WarpPhysics:
    """Simulates on `device`, where the models' fields and the simulation's state stay.

    Attributes:
        launcher: Holds the device's copies of the host's arrays.
        failure: The index of an environment that has lost contacts, or -1, in an array of one value.
    """

    def __init__(self, scene: Scene, num_envs: int, device: str, max_contacts: int | None) -> None:
        self.device = find_device(device)
        self.scene = scene
        self.launcher = DeviceLauncher(torch.device(str(self.device)), num_envs)
        self.failure = np.full(1, -1)
        variable_fields = [
            field.name
            for field in dataclasses.fields(mjw.Model)
            if getattr(field.type, "shape", ())[:1] == ("*",) and field.name in MODEL_FIELDS
        ]
        self._binding = binding = BufferBinding(align_variant_shapes(scene), num_envs, self.launcher, variable_fields)
        self.buffers, model = binding.buffers, binding.model
        has_terrain, layout = not scene.terrain.is_flat, binding.ground_layout
        self._max_contacts = max_contacts or MIN_CONTACTS * (1 + 2 * has_terrain) + CONTACTS_PER_PROP * len(scene.props)
        self._qpos0, self._parent_ids = model.qpos0.copy(), model.body_parentid.copy()
        first_box = layout.plane_count + layout.field_count
        self._boxes = slice(first_box, first_box + layout.box_count)
        model.geom_aabb[layout.plane_count : first_box, 3:] = UNBOUNDED_HALF_SIZE  # it fits any of the height fields
        varied_fields = binding.varied_fields | {"body_subtreemass", *["geom_aabb"] * bool(layout.box_count)}
        row_count = ROWS_PER_CONTACT * self._max_contacts + ROWS_PER_JOINT * model.njnt
        with wp.ScopedDevice(self.device):
            self.model = mjw.put_model(model, dict.fromkeys(sorted(varied_fields), num_envs))
            self.model.opt.warn_overflow = 0
            self.model.opt.contact_sensor_maxmatch = self._max_contacts
            self.data = mjw.make_data(model, num_envs, nconmax=self._max_contacts, njmax=row_count)
            recorded_count = scene.substeps if scene.peak_forces else 1
            self._sensor_data = wp.zeros((recorded_count, num_envs, model.nsensordata), dtype=float)
        binding.bind(self._get_field, self._get_data)
        self._step_graph = Graph(self.queue_step, self.device)

    def _get_field(self, name: str) -> torch.Tensor:
        if name in WORLD_GEOM_FIELDS and not self.scene.terrain.is_flat:
            return self._get_data(WORLD_GEOM_FIELDS[name])
        return wp.to_torch(getattr(self.model, name))

    def _get_data(self, name: str) -> torch.Tensor:
        return wp.to_torch(getattr(self.data, name))

    def reset(self, env_ids: np.ndarray) -> None:
        mask = torch.zeros(len(self.buffers.state), dtype=torch.bool)
        mask[env_ids] = True
        self.launcher.upload(self.buffers.setup, self.buffers.state)
        run_on_device(lambda: self.queue_reset(mask.to(self.launcher.device)), self.device)
        self.launcher.download(self.buffers.state, self._binding.servo_offsets)

    def step(self) -> None:
        self.launcher.upload(self.buffers.drive, self.failure)
        self._step_graph.run()
        self.launcher.download(self.buffers.state, self._binding.servo_offsets, self.failure)
        self.raise_failure()

    def queue_reset(self, mask: torch.Tensor) -> None:
        """Reset the environments where `mask` is true."""
        binding, launch = self._binding, self.launcher.launch
        binding.write_models(mask)
        if self.scene.varied_links:
            masses = self._get_field("body_subtreemass"), self._get_field("body_mass")
            launch(_sum_subtree_masses, *masses, self._parent_ids, mask)
        if binding.ground_layout.box_count:
            self._get_field("geom_aabb")[:, self._boxes, 1] = self._get_field("geom_size")[:, self._boxes]
        launch(_clear_state, *map(self._get_data, STATE_FIELDS), self._qpos0, mask)
        binding.write_poses(mask)
        if binding.has_servos:
            for compute_stage in (mjw.kinematics, mjw.com_pos, mjw.com_vel, mjw.rne):
                compute_stage(self.model, self.data)
            binding.update_servo_offsets(mask)

    def queue_step(self) -> None:
        self._binding.write_controls()
        self.queue_physics()
        self._binding.read_results(wp.to_torch(self._sensor_data).transpose(0, 1))
        arrays = self.buffers.state, self._get_data("overflow"), self._get_data("qvel"), self.failure
        self.launcher.launch(_check_flags, *arrays, self._binding.all_env_ids)

    def queue_physics(self) -> None:
        """Run one control step's physics steps."""
        first_recorded_step = self.scene.substeps - len(self._sensor_data)
        for step in range(self.scene.substeps):
            mjw.step(self.model, self.data)
            if step >= first_recorded_step and self.model.nsensordata:
                wp.copy(self._sensor_data[step - first_recorded_step], self.data.sensordata)

    def raise_failure(self) -> None:
        if self.failure[0] >= 0:
            self.failure[0] = -1
            raise UsageError(
                f"MuJoCo Warp's contact buffer is full with max_contacts={self._max_contacts}, so a step is wrong; "
                f"create the environment with max_contacts={2 * self._max_contacts}"
            )

    def get_state(self) -> dict[str, np.ndarray]:
        state = {name: self._get_data(name).numpy(force=True).copy() for name in STATE_FIELDS}
        return state | {"servo_offsets": self._binding.servo_offsets.copy()}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for name in STATE_FIELDS:
            self._get_data(name).copy_(torch.from_numpy(state[name]))
        self._binding.servo_offsets[:] = state["servo_offsets"]
        self.launcher.upload(self._binding.servo_offsets)

    def close(self) -> None:
        self.__dict__.pop("_step_graph", None)


@compiled
def _sum_subtree_masses(totals: Any, masses: Any, parent_ids: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        g.copy_into(totals[env_index], masses[env_index])
        for body in range(len(parent_ids) - 1, 0, -1):
            totals[env_index, parent_ids[body]] += totals[env_index, body]


@compiled
def _clear_state(qpos: Any, qvel: Any, warm_start: Any, qpos0: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        g.copy_into(qpos[env_index], qpos0)
        g.fill(qvel[env_index], 0.0)
        g.fill(warm_start[env_index], 0.0)


@compiled
def _check_flags(states: Records, flags: Any, qvel: Any, failure: np.ndarray, env_ids: np.ndarray) -> None:
    """Mark the state of each diverged environment, report any other that has lost contacts, and clear `flags`."""
    for env_index in env_ids:
        if flags[env_index] & DIVERGED or not math.isfinite(qvel[env_index, 0]):
            states[env_index].base_pos[0] = math.nan
        elif flags[env_index] & FULL_BUFFER:
            failure[0] = env_index
        flags[env_index] = 0
