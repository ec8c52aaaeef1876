"""Many environments with Gymnasium's VectorEnv interface, in any of its three autoreset modes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .. import validation
from ..core.batched_env import RENDER_MODES, BatchedEnv
from ..core.spaces import check_array
from ..core.task import Task
from .base import BatchAdapter

Transition = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class TaskVectorEnv(BatchAdapter, VectorEnv):
    """Environment `i` of `reset(seed=s)` replays a single environment that is seeded with `s + i`.

    Attributes:
        has_tensors: Whether results are PyTorch tensors on the keyword `device`, as by default on the engine "warp".
        defers_episode_ends: For wrappers that repeat an action. While it is true, an episode's last step and an
            autoreset are withheld. The next step with it false returns them.
        is_paused: The environments whose step is withheld. They return no reward.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        task: str | type[Task],
        flat: bool = False,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: str | AutoresetMode = "NextStep",
        tensors: bool | None = None,
        **kwargs: Any,
    ) -> None:
        mode_name, mode_names = getattr(autoreset_mode, "value", autoreset_mode), [each.value for each in AutoresetMode]
        self.autoreset_mode = AutoresetMode(validation.check_choice("autoreset_mode", mode_name, mode_names))
        self.max_episode_steps = np.inf
        if max_episode_steps not in (None, -1):
            self.max_episode_steps = validation.check_integer("max_episode_steps", max_episode_steps, 1)
        self._device_loop: Any = None
        super().__init__(batch := BatchedEnv(task, num_envs, flat, **kwargs))
        batch.task.max_episode_steps = self.max_episode_steps
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.num_envs = batch.num_envs
        self.device = batch.device
        self.single_observation_space = batch.observation_space
        self.single_action_space = batch.action_space
        self.observation_space = batch_space(batch.observation_space, num_envs)
        self.action_space = batch_space(batch.action_space, num_envs)
        self.has_tensors = (
            batch.options.engine == "warp" if tensors is None else validation.check_flag("tensors", tensors)
        )
        self._episode_steps = np.zeros(num_envs, int)
        self.defers_episode_ends = False
        self.is_paused = np.zeros(num_envs, bool)
        self._needs_reset = np.zeros(num_envs, bool)
        self._deferred_ends: dict[int, tuple[Any, ...]] = {}
        self._has_paused = False
        is_automatic = self.autoreset_mode is not AutoresetMode.DISABLED and self.render_mode != "human"
        self._has_device_steps = batch.can_run_on_device and is_automatic

    @property
    def batch(self) -> BatchedEnv:
        """The environments on the host. After a step on the device, reading it copies their state to the host."""
        self._download_state()
        return self._batch

    @property
    def episode_steps(self) -> np.ndarray:
        """The number of steps in each environment's current episode."""
        self._download_state()
        return self._episode_steps

    @property
    def can_step_on_device(self) -> bool:
        """Whether a step with tensors stays on the device, with no copy to the host."""
        return self._has_device_steps and not self.defers_episode_ends and not self._has_paused

    @property
    def robot_state(self) -> dict[str, np.ndarray]:
        """The robots' true state in the world frame, one row per environment. docs/environments.md lists the keys."""
        if self._device_loop and self.has_tensors:
            return self._device_loop.get_robot_state()
        return self._convert_result(self.batch.get_robot_state())

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every environment, or with `options={"reset_mask": mask}` those where `mask` is true."""
        mask = np.ones(self.num_envs, bool)
        for key, value in self._convert_input(options or {}).items():
            mask = check_array(value, mask.shape, validation.check_choice("reset option", key, ["reset_mask"]))
            if mask.dtype != bool:
                raise ValueError(f"reset_mask must hold one boolean for each environment, and holds {mask.dtype}")
        if seed is not None:
            if isinstance(seed, int | np.integer):
                super().reset(seed=int(seed))
                seed = range(int(seed), int(seed) + self.num_envs)
            if len(seed) != self.num_envs:
                raise ValueError(f"give one seed, or one for each of the {self.num_envs} environments, not {len(seed)}")
            self.batch.seed([each if is_reset else None for each, is_reset in zip(seed, mask, strict=True)])
        self._reset_masked(mask)
        self.display.update_window()
        return self._convert_result((self.batch.get_observation(), self._build_info(self.batch.get_metrics(), mask)))

    def step(self, actions: Any) -> Transition:
        if self.has_tensors and self.can_step_on_device and self._batch.pending_pushes is None:
            return self._step_on_device(actions)
        return self._convert_result(self._step_arrays(self._convert_input(actions)))

    def _download_state(self) -> None:
        if self._device_loop:
            self._device_loop.download()

    def _step_on_device(self, actions: Any) -> Transition:
        if self._device_loop is None or self._device_loop.is_outdated:
            from ..device.loop import DeviceLoop  # imports PyTorch

            is_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
            self._device_loop = DeviceLoop(self.batch, self._episode_steps, self._needs_reset, is_same_step)
        return self._device_loop.step(actions)

    def _convert_input(self, value: Any) -> Any:
        if not self.has_tensors:
            return value
        from .tensors import convert_to_arrays  # imports PyTorch

        return convert_to_arrays(value)

    def _convert_result(self, value: Any) -> Any:
        if not self.has_tensors:
            return value
        from .tensors import convert_to_tensors

        return convert_to_tensors(value, self.device)

    def _step_arrays(self, actions: Any) -> Transition:
        batch, needs_reset = self.batch, self._needs_reset
        packed_actions = batch.pack_action(actions, (self.num_envs,))
        if self.autoreset_mode is AutoresetMode.DISABLED and needs_reset.any():
            env_ids = np.flatnonzero(needs_reset).tolist()
            raise ResetNeeded(f"the environments {env_ids} have ended; reset them with a reset_mask")
        reward, terminated, metrics = batch.step(packed_actions)
        self._episode_steps += 1
        truncated = self._episode_steps >= self.max_episode_steps
        if self.defers_episode_ends:
            self._defer_ends(reward, terminated, truncated, metrics)
            return batch.get_observation(), reward, terminated, truncated, self._build_info(metrics, True)
        if self._has_paused:
            self._release_ends(reward, terminated, truncated, metrics)
        if needs_reset.any():
            self._reset_masked(mask := needs_reset.copy())
            metrics[:, mask] = batch.get_metrics()[:, mask]
            reward[mask] = terminated[mask] = truncated[mask] = False
        needs_reset[:] = dones = terminated | truncated

        final = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and dones.any():
            final = {"final_obs": self._get_final_observations(dones), "_final_obs": dones}
            final |= {"final_info": self._build_info(metrics * dones, dones), "_final_info": dones.copy()}
            self._reset_masked(dones)
            metrics[:, dones] = batch.get_metrics()[:, dones]
        self.display.update_window()
        return batch.get_observation(), reward, terminated, truncated, self._build_info(metrics, True) | final

    def _get_final_observations(self, dones: np.ndarray) -> Any:
        """Return a whole batch for tensors, and otherwise Gymnasium's array, which has None where `dones` is false."""
        if self.has_tensors:
            return self._batch.get_observation()
        observations = np.full(self.num_envs, None)
        for env_index in np.flatnonzero(dones).tolist():
            observations[env_index] = self._batch.get_observation(env_index)
        return observations

    def get_state(self) -> dict[str, Any]:
        """Return a picklable copy of all that later steps depend on, except the keywords."""
        counters = {"episode_steps": self.episode_steps.copy(), "needs_reset": self._needs_reset.copy()}
        return self.batch.get_state() | counters

    def set_state(self, state: Mapping[str, Any]) -> Any:
        """Restore a result of `get_state`, from any environment with the same keywords. Return its observation."""
        self.batch.set_state(state)
        self.episode_steps[:] = state.get("episode_steps", 0)  # a single environment's state has no counters
        self._needs_reset[:] = state.get("needs_reset", False)
        return self._convert_result(self.batch.get_observation())

    def render(self) -> tuple[np.ndarray, ...] | None:
        if self.render_mode != "rgb_array":
            return None
        return tuple(self.batch.display.render_frame(env_index) for env_index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        try:
            self._download_state()  # raises the error of a last step on the device
        finally:
            self._device_loop = None
            self._batch.close()

    def _defer_ends(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, metrics: Any) -> None:
        for index in np.flatnonzero((terminated | truncated) & ~self.is_paused & ~self._needs_reset).tolist():
            outcome = reward[index], terminated[index], truncated[index], metrics[:, index].copy()
            self._deferred_ends[index] = (*outcome, self.batch.get_dict_observation(index))
        self.is_paused = is_paused = self.is_paused | self._needs_reset | terminated | truncated
        reward[is_paused] = terminated[is_paused] = truncated[is_paused] = metrics[:, is_paused] = False
        self._has_paused = True

    def _release_ends(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, metrics: Any) -> None:
        for index, end in self._deferred_ends.items():
            reward[index], terminated[index], truncated[index], metrics[:, index], observation = end
            self.batch.set_dict_observation(index, observation)
        self._deferred_ends = {}
        self.is_paused = np.zeros(self.num_envs, bool)
        self._has_paused = False

    def _reset_masked(self, mask: np.ndarray) -> None:
        self.batch.reset(np.flatnonzero(mask))
        self.episode_steps[mask] = 0
        self._needs_reset &= ~mask
        if self._has_paused:
            self.is_paused = self.is_paused & ~mask
            self._deferred_ends = {index: end for index, end in self._deferred_ends.items() if not mask[index]}

    def _build_info(self, metrics: np.ndarray, mask: np.ndarray | bool) -> dict[str, Any]:
        info = self.batch.build_info(metrics)
        info.update(zip(self.batch.info_mask_keys, np.full(metrics.shape, mask), strict=True))
        return info
