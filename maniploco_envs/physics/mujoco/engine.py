"""The engine interface for MuJoCo. One `mujoco.batch.Batch` steps all environments on its threads."""

import contextlib
import math

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError

from ...math.compiled import Records, compiled
from ...math.launcher import Launcher
from ..scene import Scene
from .binding import BufferBinding

STATE_FIELDS = ("qpos", "qvel", "qacc_warmstart", "time")
NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE


def _disable_default_log_file() -> None:
    """MuJoCo would append its warnings to a file in the working directory. A file that the user chose stays."""
    config = mujoco.MjLogConfig.get()
    if config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()


class MujocoPhysics:
    def __init__(self, scene: Scene, num_envs: int, num_workers: int) -> None:
        _disable_default_log_file()
        self.scene = scene
        self._binding = binding = BufferBinding(scene, num_envs, Launcher(), MODEL_FIELDS)
        self.buffers, self.model = binding.buffers, binding.model
        self.batch = batch = Batch(self.model, num_envs, num_workers)
        binding.bind(batch.expand, batch.bind)
        self._time, self._expected_time = batch.bind("time"), np.zeros(num_envs)
        self._sensor_data = batch.bind("sensordata")[:, None]
        if scene.peak_forces:
            self._sensor_data = np.zeros((num_envs, scene.substeps, self.model.nsensordata))

    def reset(self, env_ids: np.ndarray) -> None:
        batch, binding = self.batch, self._binding
        binding.write_models(env_ids)
        if self.scene.varied_links or not self.scene.terrain.is_flat:
            batch.set_const(env_ids)
        batch.reset(env_ids, stage=NO_STAGE)
        binding.write_poses(env_ids)
        if binding.has_servos:
            batch.forward(env_ids, mujoco.mjtStage.mjSTAGE_VEL)
            binding.update_servo_offsets(env_ids)
        self._time[env_ids] = self._expected_time[env_ids] = 1.0  # not 0, where MuJoCo restarts a diverged environment

    def step(self) -> None:
        self._binding.write_controls()
        with contextlib.suppress(SimulationError):  # the simulation time shows which environments failed
            if self.scene.peak_forces:
                self.batch.rollout(self.scene.substeps, record=("sensordata",), out={"sensordata": self._sensor_data})
            else:
                self.batch.step(nstep=self.scene.substeps)
        self._binding.read_results(self._sensor_data)
        _check_times(self.buffers.state, self._time, self._expected_time, 1 / self.scene.control_rate)

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in self._list_state_arrays().items()}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self._list_state_arrays().items():
            array[:] = state[name]

    def _list_state_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: self.batch.bind(name) for name in STATE_FIELDS}
        return arrays | {"expected_time": self._expected_time, "servo_offsets": self._binding.servo_offsets}

    def close(self) -> None:
        self.__dict__.pop("batch", None)


@compiled
def _check_times(states: Records, time: np.ndarray, expected_time: np.ndarray, step_seconds: float) -> None:
    """Advance `expected_time`, and mark the state of each environment that MuJoCo has restarted."""
    for env_index in range(len(states)):
        expected_time[env_index] += step_seconds
        if abs(time[env_index] - expected_time[env_index]) > 1e-4:
            states[env_index].base_pos[0] = math.nan
