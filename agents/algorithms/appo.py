"""RLlib's APPO (asynchronous PPO), the picking paper's baseline, as an agent of the plain protocol."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space

from maniploco_envs import validation
from maniploco_envs.core.spaces import ActionPacking, flatten, flatten_space
from maniploco_envs.physics.engines import count_usable_cores
from maniploco_envs.registry import find_task_name

from ..cluster.connection import connected
from ..runs.config import Config
from ..training.context import TrainingContext
from ..training.environments import get_env_keywords
from ..training.input_mask import find_named_columns
from ..vec_env import derive_seed, make_gym_vec
from .normalizer import LIMIT, Normalizer

CALIBRATION_STEPS = 128
MASK_KEY = "heeded"  # its name in stored runs


class _NormalizedVectorEnv(VectorWrapper):
    """Flattens and normalizes observations for the network. It drops `info`, because RLlib would copy all of it."""

    def __init__(self, run_config: Config, mean: np.ndarray, scale: np.ndarray, env_context: dict[str, Any]) -> None:
        env_keywords = get_env_keywords(run_config) | (
            {"num_workers": 1} if find_task_name(run_config.env_id) else {}
        )  # a runner has one core
        envs = make_gym_vec(run_config.env_id, env_context["num_envs"], AutoresetMode.NEXT_STEP, **env_keywords)
        super().__init__(envs)
        self._mean, self._scale, self._packing = mean, scale, ActionPacking(envs.single_action_space)  # type: ignore[arg-type]
        self.single_observation_space = spaces.Box(-LIMIT, LIMIT, mean.shape)
        self.single_action_space = self._packing.box
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def _normalize(self, observation: Any) -> np.ndarray:
        return ((flatten(observation, (self.num_envs,)) - self._mean) * self._scale).clip(-LIMIT, LIMIT)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self._normalize(self.env.reset(seed=seed)[0]), {}

    def step(self, actions: Any) -> Any:
        observation, *outcome, _ = self.env.step(self._packing.unpack(np.asarray(actions)))
        return self._normalize(observation), *outcome, {}


class APPO:
    """Trains with RLlib's APPO. `training` goes to `APPOConfig.training`; input statistics come from random actions."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Dict,
        seed: int,
        layers: tuple[int, ...] = (128, 128),
        ignored_inputs: tuple[str, ...] = (),
        log_std_init: float | list[float] = -1.0,
        **training: Any,
    ) -> None:
        self._packing, self._seed, self._training = ActionPacking(action_space), seed, training
        self._ignored_inputs, self._log_std = ignored_inputs, torch.tensor(log_std_init)
        self._layers, (width,) = list(layers), flatten_space(observation_space).shape
        self._normalizer, self._input_space = Normalizer(width), spaces.Box(-LIMIT, LIMIT, (width,))
        self._observation_space = observation_space
        self._has_updated = False
        self._module: Any = None
        self._weights: dict[str, torch.Tensor] = {}

    def _build_rllib_config(self) -> Any:
        try:
            from ray.rllib.algorithms.appo import APPOConfig
        except ImportError:
            raise ModuleNotFoundError("APPO needs RLlib: pip install 'maniploco[rllib]'") from None
        network = {
            "fcnet_hiddens": self._layers,
            "fcnet_activation": "elu",
            "vf_share_layers": False,
            "free_log_std": True,
        }
        config = APPOConfig().environment(
            observation_space=self._input_space,
            action_space=self._packing.box,
            clip_actions=True,
            normalize_actions=False,
        )
        for name, value in self._training.items():
            if isinstance(value, str) and "." in value:  # RLlib would import it, and a run's files never choose code
                raise ValueError(f"the setting {name} cannot name a class or a function, such as {value!r}")
        validation.check_arguments("setting", self._training, APPOConfig, "training")
        config.training(timeout_s_sampler_manager=0.1)  # by default it polls, which takes a core from the runners
        return config.rl_module(model_config=network).training(**self._training)

    def _calibrate_normalizer(self, context: TrainingContext) -> None:
        envs = context.envs
        envs.reset()
        envs.action_space.seed(self._seed)
        for _ in range(CALIBRATION_STEPS):
            self._normalizer.update(torch.tensor(flatten(envs.step(envs.action_space.sample())[0], (envs.num_envs,))))

    def prepare(self, context: TrainingContext) -> None:
        """Refuse a budget that ends before the first update, and mask the ignored inputs of a new policy."""
        if self._weights:
            return
        run_config, batch_size = context.config, self._build_rllib_config().train_batch_size_per_learner
        minimum_steps = CALIBRATION_STEPS * run_config.num_envs + batch_size
        if run_config.steps < minimum_steps:
            raise ValueError(
                f"appo makes its first update after {minimum_steps:,} steps, and the budget is {run_config.steps:,}; "
                f"pass --steps {minimum_steps} or more"
            )
        if self._ignored_inputs:
            self._normalizer.mask[find_named_columns(run_config, self._observation_space, self._ignored_inputs)] = 0

    def has_learned(self) -> bool:
        return bool(self._weights) or self._has_updated

    def learn(self, context: TrainingContext) -> None:
        run_config = context.config
        with connected(None) as ray:
            config = self._build_rllib_config()
            if not self._normalizer.count:
                self._calibrate_normalizer(context)
            moments = (self._normalizer.mean.numpy(), self._normalizer.scale.numpy())
            ray.tune.register_env("maniploco", partial(_NormalizedVectorEnv, run_config, *moments))
            runner_count = max(1, count_usable_cores() - 1)
            config.environment("maniploco").debugging(
                seed=derive_seed(self._seed, context.steps) % 2**31, log_level="ERROR"
            )
            config.env_runners(
                num_env_runners=runner_count,
                num_envs_per_env_runner=max(1, run_config.num_envs // runner_count),
                num_cpus_per_env_runner=0,
                gym_env_vectorize_mode="vector_entry_point",
                rollout_fragment_length=32,
            )
            algorithm = config.learners(num_learners=0).reporting(min_time_s_per_iteration=2).build_algo()
            try:
                self._module = algorithm.learner_group._learner.module["default_policy"]
                self._module.pi.log_std.data[:] = self._log_std
                self._module.load_state_dict(self._weights or self._module.state_dict())
                self._module.make_target_networks()  # the first ones were copied before the two lines above
                algorithm.env_runner_group.sync_weights(
                    from_worker_or_learner_group=algorithm.learner_group, inference_only=True
                )
                counted_steps = 0
                while True:
                    result = algorithm.train()
                    self._has_updated |= bool(result.get("learners", {}).get("default_policy"))
                    runner_metrics = result.get("env_runners", {})
                    total_steps = int(runner_metrics.get("num_env_steps_sampled_lifetime", counted_steps))
                    if self._has_updated or context.stop_request.is_set():  # the learner's thread lags the sampling
                        context.count(total_steps - counted_steps, [runner_metrics.get("episode_return_mean", np.nan)])
                        counted_steps = total_steps
            finally:
                algorithm.stop()
                shutil.rmtree(algorithm.logdir)  # an empty directory that RLlib makes in the user's home

    def predict(self, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        flat = torch.tensor(flatten(observation, (len(next(iter(observation.values()))),)))
        output = self._module.forward_inference({"obs": self._normalizer(flat)})["action_dist_inputs"]
        return self._packing.unpack(output[:, : self._packing.width].detach().clamp(-1, 1).numpy())

    def save(self, directory: Path) -> None:
        weights = self._module.state_dict() if self._module else {}
        inputs = self._normalizer.state_dict() | {MASK_KEY: self._normalizer.mask}
        for name, tensors in (("network", weights), ("inputs", inputs)):
            (directory / f"{name}.safetensors").write_bytes(
                safetensors.torch.save({key: value.clone() for key, value in tensors.items()})
            )

    def load(self, directory: Path) -> None:
        self._weights, inputs = (
            safetensors.torch.load_file(directory / f"{name}.safetensors") for name in ("network", "inputs")
        )
        self._normalizer.mask = inputs.pop(MASK_KEY)
        self._normalizer.load_state_dict(inputs)
        self._module = (
            self._build_rllib_config()
            .get_multi_rl_module_spec(spaces={"default_policy": (self._input_space, self._packing.box)})
            .build()["default_policy"]
        )
        self._module.load_state_dict(self._weights, strict=False)
