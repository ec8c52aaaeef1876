"""A control step as one CUDA graph: the action, the physics, the task's kernels and terms, and the resets.

It follows `BatchedEnv.step` and `BatchedEnv.reset`, with masks in place of indices.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.batched_env import BatchedEnv
from ..core.terms import TermFunction
from ..physics.warp.engine import WarpPhysics
from ..physics.warp.graph import Graph
from .signals import SignalTensor, as_tensor, build_device_task, explain_term_errors
from .staging import ResetStage

METRICS = "/metrics"
REWARD = "/reward"
FINAL = "final/"


class DeviceLoop:
    """Steps the device's copy of `batch`. Call `download` before anything reads or changes the host's arrays.

    Args:
        batch: It has been reset, and `batch.can_run_on_device` is true.
        episode_steps: The host's count for each environment.
        needs_reset: The host's flags of the episodes that the next step restarts. Only NextStep mode sets them.
        is_same_step: Whether an episode restarts in its last step.
    """

    def __init__(
        self, batch: BatchedEnv, episode_steps: np.ndarray, needs_reset: np.ndarray, is_same_step: bool
    ) -> None:
        self._batch = batch
        assert isinstance(batch.physics, WarpPhysics)
        self._physics = batch.physics
        self._launcher = launcher = self._physics.launcher
        self._device = device = launcher.device
        self._is_same_step = is_same_step
        self._rewards = batch.rewards
        self._is_host_current = True
        self._host_metrics = batch.get_metrics()
        batch.check_terms()

        self._episode_steps, self._needs_reset = map(launcher.get_tensor, (episode_steps, needs_reset))
        self._actions, self._metrics = map(launcher.get_tensor, (batch.actions, self._host_metrics))
        self._observation = {key: launcher.get_tensor(array) for key, array in batch.observations.arrays.items()}
        self._task = build_device_task(batch.task, launcher)
        self._signals = self._task.signals
        self._stage = None if batch.can_sample_on_device else ResetStage(batch, launcher)
        self._failure_sources = (batch, batch.rewards, batch.observations, self._physics)
        self._failures = torch.full((len(self._failure_sources),), -1, device=device)
        self._host_failures = torch.full(self._failures.shape, -1, pin_memory=device.type == "cuda")

        shapes = {key: each.shape for key, each in self._observation.items()} | {METRICS: self._metrics.shape}
        shapes |= {FINAL + key: shape for key, shape in shapes.items() if is_same_step}
        self._shapes = shapes | {REWARD: self._episode_steps.shape}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        self._output_buffer = torch.zeros(sum(self._sizes), device=device)
        self._outputs = self._split_outputs(self._output_buffer)
        self._flags = torch.zeros((4, batch.num_envs), dtype=torch.bool, device=device)
        """Terminated, truncated, either of them, and always true."""
        self._flags[3] = True
        self._graph = Graph(self._queue_step, self._physics.device)

    @property
    def is_outdated(self) -> bool:
        """Whether `update_options` has replaced what the graph refers to."""
        return self._rewards is not self._batch.rewards

    def download(self) -> None:
        """Make the host's arrays current, and raise the error of any step that failed."""
        if not self._is_host_current:
            self._launcher.download()
            self._is_host_current = True
            self._host_failures.fill_(-1)
            for source in self._failure_sources:
                source.raise_failure()

    def get_robot_state(self) -> dict[str, Tensor]:
        arrays = self._batch.task.get_robot_state(self._batch.buffers)
        self._upload()
        return {name: self._launcher.get_tensor(array).float() for name, array in arrays.items()}

    def step(self, actions: Any) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        self._upload()
        self._write_actions(actions)
        self._graph.run()
        if self._stage:
            self._stage.poll_device()
        outputs, (terminated, truncated, dones, is_present) = (
            self._split_outputs(self._output_buffer.clone()),
            self._flags.clone(),
        )
        self._host_failures.copy_(self._failures, non_blocking=True)
        if self._host_failures.max() >= 0:  # on a GPU, they are those of an earlier step
            self.download()
        info = self._build_info(outputs[METRICS], is_present)
        if self._is_same_step:
            info |= {"final_obs": self._build_observation(outputs, FINAL), "_final_obs": dones}
            info |= {"final_info": self._build_info(outputs[FINAL + METRICS], dones), "_final_info": dones}
        return self._build_observation(outputs, ""), outputs[REWARD], terminated, truncated, info

    def _upload(self) -> None:
        if self._is_host_current:
            self._launcher.upload()
            if self._stage:
                self._stage.refill_from_host()
            self._is_host_current = False

    def _write_actions(self, actions: Any) -> None:
        batch = self._batch
        if batch.flat:
            self._actions.copy_(self._check_action(actions, self._actions.shape, "the action"))
            return
        batch.packing.check_keys(actions)
        for name, columns in batch.packing.slices.items():
            out, is_binary = self._actions[:, columns], name in batch.packing.binary_groups
            value = self._check_action(actions[name], out.shape[:1] if is_binary else out.shape, f"the action {name!r}")
            if is_binary:  # any other value is reported as NaN
                value = torch.where((value == 0) | (value == 1), 2.0 * value - 1.0, math.nan)[:, None]
            out.copy_(value)

    def _check_action(self, value: Any, shape: torch.Size, label: str) -> Tensor:
        tensor = torch.as_tensor(value, device=self._device).detach()
        if tensor.shape != shape:
            raise ValueError(f"{label} must have the shape {tuple(shape)}, and has {tuple(tensor.shape)}")
        return tensor

    def _split_outputs(self, buffer: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), buffer.split(self._sizes), strict=True)
        return {key: part.view(shape) for (key, shape), part in parts}

    def _build_observation(self, outputs: Mapping[str, Tensor], prefix: str) -> Any:
        observation = {key: outputs[prefix + key] for key in self._observation}
        return torch.cat([each.flatten(1) for each in observation.values()], 1) if self._batch.flat else observation

    def _build_info(self, metrics: Tensor, mask: Tensor) -> dict[str, Any]:
        return self._batch.build_info(metrics.unbind()) | dict.fromkeys(self._batch.info_mask_keys, mask)

    def _queue_step(self) -> None:
        task = self._batch.task  # the managers use its launcher
        host_launcher, task.launcher = task.launcher, self._launcher
        try:
            self._queue_transition()
            self._queue_autoreset()
        finally:
            task.launcher = host_launcher
        failures = [self._launcher.get_tensor(source.failure) for source in self._failure_sources]
        torch.cat(failures, out=self._failures)

    def _queue_transition(self) -> None:
        batch, metrics, terminated = self._batch, self._metrics, self._flags[0]
        task, has_diverged = self._task, self._launcher.get_tensor(batch.has_diverged)
        batch.clip_actions()
        task.apply_action(batch.buffers, self._actions.as_subclass(SignalTensor))
        self._physics.queue_step()
        batch.flag_diverged()
        self._physics.queue_reset(has_diverged)  # any finite state serves as the last observation
        task.update_state(batch.buffers)

        self._write_task_metrics(metrics)
        terminations = [self._evaluate("termination", *item) for item in batch.terminations.functions]
        conditions = torch.stack([has_diverged, *terminations])
        torch.any(conditions, 0, out=terminated)
        if count := len(batch.terminations.info_keys):
            metrics[batch.reward_row - count : batch.reward_row] = conditions[-count:]
        if rewards := [self._evaluate("reward", *item) for item in self._rewards.functions.items()]:
            torch.stack([each.double() for each in rewards], out=self._launcher.get_tensor(self._rewards.values))
        self._rewards.combine(task.launcher, self._host_metrics, task.all_env_ids)
        self._update_observation(self._flags[3], False)
        metrics[batch.diverged_row :].masked_fill_(has_diverged, 0.0)
        metrics[batch.diverged_row] = has_diverged
        torch.add(metrics[batch.reward_row], metrics[batch.reward_row + 1], out=self._outputs[REWARD])

    def _queue_autoreset(self) -> None:
        outputs, metrics, (terminated, truncated, dones, _) = self._outputs, self._metrics, self._flags
        torch.ge(self._episode_steps.add_(1), self._batch.task.max_episode_steps, out=truncated)
        if self._is_same_step:
            mask = torch.logical_or(terminated, truncated, out=dones)
            torch.mul(metrics, mask, out=outputs[FINAL + METRICS])
            for key, values in self._observation.items():
                outputs[FINAL + key].copy_(values)
        else:
            mask = self._needs_reset.clone()
            outputs[REWARD].masked_fill_(mask, 0.0)
            self._flags[:2].masked_fill_(mask, False)
            torch.logical_or(terminated, truncated, out=self._needs_reset)
        outputs[METRICS].copy_(metrics)
        self._queue_reset(mask)
        self._episode_steps.masked_fill_(mask, 0)
        self._write_task_metrics(metrics)
        outputs[METRICS][self._batch.diverged_row :].masked_fill_(mask, 0.0)
        outputs[METRICS][: self._batch.diverged_row] = metrics[: self._batch.diverged_row]
        for key, values in self._observation.items():
            outputs[key].copy_(values)

    def _queue_reset(self, mask: Any) -> None:
        batch = self._batch
        batch.spawn_rng_states(mask)
        if self._stage:
            self._stage.queue_copy(mask)
        else:
            self._task.sample_reset(batch.buffers, mask)
        self._physics.queue_reset(mask)
        self._task.initialize_episode(batch.buffers, mask)
        potentials = self._launcher.get_tensor(self._rewards.potentials)
        for index, item in enumerate(self._rewards.functions.items()):
            if self._rewards.is_potential_based[index]:
                torch.where(mask, self._evaluate("reward", *item).double(), potentials[index], out=potentials[index])
        self._update_observation(mask, True)

    def _write_task_metrics(self, metrics: Tensor) -> None:
        for rows, view in self._batch.metric_views:
            metrics[rows] = self._launcher.get_tensor(view)

    def _update_observation(self, mask: Tensor, is_first: bool) -> None:
        observations = self._batch.observations
        observations.update_fields(mask, is_first)
        failure = self._launcher.get_tensor(observations.failure)
        for index, (name, term) in enumerate(observations.terms.items()):
            with explain_term_errors("observation", name):
                out, value = self._observation[name], as_tensor(term.function(self._signals), self._device)
            torch.where(mask[:, None], value.reshape(out.shape).float().clamp(-term.bound, term.bound), out, out=out)
            failure.masked_fill_(out.isnan().any(), index)

    def _evaluate(self, kind: str, name: str, function: TermFunction) -> Tensor:
        with explain_term_errors(kind, name):
            return as_tensor(function(self._signals), self._device).expand(self._batch.num_envs)
