"""Moves data between the engine's buffers and a batch of MuJoCo models, for MuJoCo and for MuJoCo Warp."""

from collections.abc import Callable, Collection
from typing import Any

import mujoco
import numpy as np

from ...math.launcher import Launcher
from ..scene import Scene
from ..state import Buffers
from . import kernels
from .ground import GroundGeoms, GroundLayout, describe_fields, move_ground_boxes, reset_ground_geoms
from .model import build_model, compute_numerical_damping, find_ground_pairs

INERTIA_FIELDS = ("body_mass", "body_ipos", "body_inertia", "body_iquat")
GAIN_FIELDS = ("actuator_gainprm", "actuator_biasprm")
GROUND_FIELDS = tuple(f"geom_{name}" for name in GroundGeoms._fields)
DATA_FIELDS = ("qpos", "qvel", "ctrl", "actuator_force", "mocap_pos", "mocap_quat")


class BufferBinding:
    """Holds the model of a scene. Call `bind` before any other method.

    Attributes:
        varied_fields: The model's fields that differ among environments.
        servo_offsets: (num_envs, joints), added to the targets of the velocity servos.
    """

    def __init__(self, scene: Scene, num_envs: int, launcher: Launcher, variable_fields: Collection[str]) -> None:
        """`variable_fields` are the model's fields of which the engine can hold one copy per environment."""
        self.buffers = Buffers.allocate(scene, num_envs)
        self.model, self._sensor_contacts = model, _ = build_model(scene, (0,) * len(scene.props))
        self.all_env_ids = np.arange(num_envs)
        self.servo_offsets = np.zeros((num_envs, model.nu))
        self._launch = launcher.launch
        self._effort = scene.robot.get_joint_values("effort")
        self._damping = compute_numerical_damping(scene.robot.get_joint_values("kp"), scene)
        self._servo_compliance = np.array([0.0 if joint.kp else 1 / joint.kd for joint in scene.robot.joints])
        self.has_servos = bool(self._servo_compliance.any())
        self._locking_joints = np.array([model.joint(joint.name).id for joint in scene.robot.self_locking_joints], int)
        self._varied_bodies = np.array([model.body(name).id for name in scene.varied_links], int)
        self._nominal = {name: getattr(model, name).copy() for name in (*GAIN_FIELDS, "pair_friction")}
        self._ground_pairs = np.flatnonzero(find_ground_pairs(model))
        self.ground_layout = GroundLayout.from_terrain(scene.terrain)
        self._height_fields = describe_fields(scene.terrain)
        self._props = _locate_props(model, scene)
        self._variants = [_find_variant_values(model, scene, prop, variable_fields) for prop in range(len(scene.props))]
        self.varied_fields = {*self._nominal, *(name for fields in self._variants for name in fields)}
        self.varied_fields.update(
            INERTIA_FIELDS * bool(scene.varied_links),
            GROUND_FIELDS * (not scene.terrain.is_flat),
            ("jnt_range",) * bool(len(self._locking_joints)),
        )
        self._has_terrain = not scene.terrain.is_flat

    def bind(self, get_field: Callable[[str], Any], get_data: Callable[[str], Any]) -> None:
        """Take the arrays of the model and of the data, by name, each with one row per environment."""
        self._fields = {name: get_field(name) for name in sorted(self.varied_fields)}
        self._data = {name: get_data(name) for name in DATA_FIELDS + ("qfrc_bias",) * self.has_servos}

    def write_models(self, env_ids: Any) -> None:
        """Apply `buffers.setup` to the models' fields."""
        launch, fields, setups = self._launch, self._fields, self.buffers.setup
        for prop, variant_values in enumerate(self._variants):
            for name, (columns, values) in variant_values.items():
                field = fields[name].reshape(len(setups), -1)
                launch(kernels.write_variant, field, columns, values, setups, prop, env_ids)
        if len(self._varied_bodies):
            launch(kernels.write_inertias, *map(fields.get, INERTIA_FIELDS), setups, self._varied_bodies, env_ids)
        if self._has_terrain:
            geoms = GroundGeoms(*(fields[name] for name in GROUND_FIELDS))
            launch(reset_ground_geoms, geoms, setups, self.ground_layout, self._height_fields, env_ids)
        for name in GAIN_FIELDS:
            launch(kernels.write_gains, fields[name], self._nominal[name], setups, env_ids)
        nominal_friction = self._nominal["pair_friction"]
        launch(kernels.write_friction, fields["pair_friction"], nominal_friction, self._ground_pairs, setups, env_ids)

    def write_poses(self, env_ids: Any) -> None:
        """Apply the poses in `buffers.setup` to data that is at rest, and fill `buffers.state`."""
        data, (setups, _, states) = self._data, self.buffers
        arrays = data["qpos"], data["mocap_pos"], data["mocap_quat"]
        self._launch(kernels.write_poses, *arrays, states, setups, self._props, env_ids)
        self._launch(kernels.read_motion, states, setups, data["qpos"], data["qvel"], self._props, env_ids)

    def update_servo_offsets(self, env_ids: Any) -> None:
        arrays = self.servo_offsets, self._data["qfrc_bias"], self._servo_compliance
        self._launch(kernels.update_servo_offsets, *arrays, env_ids)

    def write_controls(self) -> None:
        """Apply `buffers.drive`, before the physics steps."""
        launch, data, (setups, drives, _), env_ids = self._launch, self._data, self.buffers, self.all_env_ids
        launch(kernels.write_controls, data["ctrl"], data["qvel"], drives, self.servo_offsets, env_ids)
        if len(self._locking_joints):
            launch(kernels.write_upper_limits, self._fields["jnt_range"], drives, self._locking_joints, env_ids)
        if self.ground_layout.box_count:
            launch(move_ground_boxes, self._fields["geom_pos"], setups, data["qpos"], self.ground_layout, env_ids)

    def read_results(self, sensor_data: Any) -> None:
        """Fill `buffers.state` after the physics steps, given their `sensor_data` (num_envs, steps, values)."""
        launch, data, (setups, _, states), env_ids = self._launch, self._data, self.buffers, self.all_env_ids
        if self.has_servos:
            self.update_servo_offsets(env_ids)
        launch(kernels.read_motion, states, setups, data["qpos"], data["qvel"], self._props, env_ids)
        motors = data["actuator_force"], self._damping, self._effort
        launch(kernels.read_forces, states, setups, *motors, sensor_data, self._sensor_contacts, env_ids)


def _locate_props(model: mujoco.MjModel, scene: Scene) -> np.ndarray:
    addresses = np.full((len(scene.props), 3), -1)
    for row, prop in zip(addresses, scene.props, strict=True):
        if prop.spring or not prop.fixed:
            row[kernels.SLIDE_JOINT if prop.fixed else kernels.FREE_JOINT] = model.joint(prop.name).qposadr[0]
        if prop.fixed:
            row[kernels.MOCAP] = model.body(f"{prop.name}/mount").mocapid[0]
    return addresses


def _find_variant_values(
    model: mujoco.MjModel, scene: Scene, prop: int, field_names: Collection[str]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Map each field that differs among the prop's variants to its flat indices and each variant's values there."""
    choices = np.outer(range(1, len(scene.props[prop].variants)), np.eye(len(scene.props), dtype=int)[prop])
    models = [model, *(build_model(scene, tuple(choice))[0] for choice in choices)]
    differences = {}
    for name in field_names if len(models) > 1 else ():
        if not name.startswith("opt."):
            values = np.stack([np.ravel(getattr(each, name)) for each in models])
            if len(columns := np.flatnonzero((values != values[0]).any(axis=0))):
                differences[name] = (columns, np.ascontiguousarray(values[:, columns]))
    return differences
