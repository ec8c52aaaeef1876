"""Builds and trains the Stable-Baselines3 model of a run."""

import inspect
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from maniploco_envs import FlatVectorObservation, validation

from ..algorithms.environment import get_shapes
from ..algorithms.hierarchical.algorithm import CommandPPO
from ..algorithms.model_state import capture_state, restore_state
from ..algorithms.normalizer import UpdateNormalizers
from ..algorithms.unified.algorithm import UnifiedPPO
from ..algorithms.weight_transfer import transfer_weights
from ..runs.checkpoint import Checkpoint
from ..runs.config import Config
from ..runs.directory import Run
from ..vec_env import BatchVecEnv
from .context import BudgetExhausted, TrainingContext
from .input_mask import get_ignored_columns
from .sb3_config import convert_settings, expand_log_std


def is_sb3(algorithm: Any) -> bool:
    """Return whether `algorithm` is an SB3 subclass that takes SB3's own keywords, and so our settings."""
    is_subclass = isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)
    parameters = inspect.signature(algorithm).parameters.values()
    return is_subclass and any(each.name == "_init_setup_model" or each.kind is each.VAR_KEYWORD for each in parameters)


def get_default_policy(algorithm: Any) -> str:
    """Return the name of the policy for flat observations, which is not "MlpPolicy" for a recurrent algorithm."""
    aliases = getattr(algorithm, "policy_aliases", {})
    return "MlpPolicy" if "MlpPolicy" in aliases else next(iter(aliases), "MlpPolicy")


def wrap_for_sb3(envs: VectorEnv, algorithm: Any) -> BatchVecEnv:
    is_flattened = isinstance(envs.single_observation_space, gym.spaces.Dict) and not issubclass(
        algorithm, (UnifiedPPO, CommandPPO)
    )
    return BatchVecEnv(FlatVectorObservation(envs) if is_flattened else envs)


def build_model(
    algorithm: type[BaseAlgorithm],
    config: Config,
    envs: VectorEnv,
    checkpoint: Checkpoint | None,
    seed: int | None,
    device: str,
) -> BaseAlgorithm:
    """Call the algorithm's constructor as a user would, and then restore `checkpoint` if there is one."""
    env = wrap_for_sb3(envs, algorithm)
    settings: dict[str, Any] = config.settings | {"seed": seed, "device": device}
    policy = settings.pop("policy", get_default_policy(algorithm))
    policy_class = algorithm.policy_aliases[validation.check_choice("policy", policy, algorithm.policy_aliases)]
    policy_keywords = validation.check_table("policy_kwargs", settings.get("policy_kwargs", {}))
    if is_stock := not issubclass(algorithm, UnifiedPPO):
        ignored_columns = get_ignored_columns(config, envs.single_observation_space, checkpoint)
        settings = expand_log_std(settings, envs.single_action_space)
        settings = convert_settings(settings, policy_class, env.action_space, ignored_columns)
    try:
        model = algorithm(policy, env, **settings)
    except TypeError as error:
        validation.check_arguments("setting", settings if is_stock else (), algorithm)
        validation.check_arguments("key of policy_kwargs", policy_keywords, policy_class)
        raise ValueError(f"{algorithm.__name__} refused its settings: {error}") from error
    except AssertionError as error:  # SB3 checks its arguments with assertions
        raise ValueError(f"{algorithm.__name__} refused its settings or this task: {error}") from error
    if checkpoint:
        restore_state(model, checkpoint)
    if not config.init_from:  # otherwise a tracking policy may come from the source
        get_deployed_module(model)  # checks it
    return model


def get_deployed_module(model: BaseAlgorithm) -> Any:
    """Return the module that acts on the environment's own spaces."""
    return model.deployed_policy if isinstance(model, CommandPPO) else model.policy


def get_minimum_steps(model: Any) -> int:
    """Return the steps that a new model takes before its first update, or 0 if that is unknown."""
    if isinstance(model, OnPolicyAlgorithm):
        return model.n_steps * model.n_envs * (model.repeat if isinstance(model, CommandPPO) else 1)
    if isinstance(model, OffPolicyAlgorithm) and model.train_freq.unit is TrainFrequencyUnit.STEP:  # type: ignore[union-attr]
        period = model.train_freq.frequency * model.n_envs  # type: ignore[union-attr]
        return (model.learning_starts // period + 1) * period
    return 0


def check_budget(model: Any, config: Config) -> None:
    """Raise ValueError if the run would end before the first update of `model`."""
    if config.steps + config.num_envs <= (minimum := get_minimum_steps(model)):  # the last step may cross the budget
        raise ValueError(
            f"{config.algo} makes its first update after {minimum:,} steps, and the budget is {config.steps:,}; "
            f"pass --steps {minimum} or more"
        )


class SB3Trainer(BaseCallback):
    """The Trainer for SB3 subclasses. As a callback, it logs and saves between rollouts."""

    def __init__(
        self,
        algorithm: type[BaseAlgorithm],
        context: TrainingContext,
        run: Run,
        checkpoint: Checkpoint | None,
        device: str,
        callbacks: Sequence[BaseCallback] = (),
    ) -> None:
        super().__init__()
        self._user_callbacks = callbacks
        config, envs = context.config, context.envs
        self._context = context
        self._run = run
        self._notes = {
            "observation_space": envs.single_observation_space,
            "action_space": envs.single_action_space,
            "ignored_columns": get_ignored_columns(config, envs.single_observation_space, checkpoint),
            "config": vars(config),
        }
        self.model = build_model(algorithm, config, envs, checkpoint, config.seed, device)
        check_budget(self.model, config)
        self._minimum_steps = get_minimum_steps(self.model)
        self._initial_weights = self._copy_weights()

    def initialize_from(self, source: Any) -> None:
        source_shapes, shapes = map(get_shapes, (source.observation_space, self._context.envs.single_observation_space))
        if isinstance(self.model, CommandPPO):
            self.model.inherit_tracking_policy(source.model)
            get_deployed_module(self.model)  # checks it
        transfer_weights(source.model, source_shapes, self.model, shapes)
        self._initial_weights = self._copy_weights()

    def learn(self) -> None:
        model = self.model
        model.set_logger(Logger(None, []))
        self._context.logger.get_latest_values = lambda: model.logger.name_to_value
        if isinstance(model, OffPolicyAlgorithm):
            # The replay buffer is not saved, so it fills again first: by the policy, where SB3 would act at random.
            sample_action = model._sample_action
            random_steps = 0 if self._context.config.init_from else model.learning_starts
            model._sample_action = lambda _, *args: sample_action(random_steps, *args)  # type: ignore[method-assign]
            model.learning_starts += model.num_timesteps
        remaining_steps = self._context.config.steps - model.num_timesteps
        callbacks = CallbackList([UpdateNormalizers(), *self._user_callbacks, self])
        try:
            model.learn(remaining_steps, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        except BudgetExhausted:  # it ended `learn` early
            callbacks.on_training_end()

    def save(self) -> None:
        checkpoint = capture_state(self.model, self._notes | self._context.get_checkpoint_notes())
        checkpoint.counters["num_timesteps"] = self._context.steps
        checkpoint.write(self._run.checkpoint)

    def has_learned(self) -> bool:
        if self._minimum_steps:
            return self._context.steps >= self._minimum_steps
        return self.model._n_updates > 0 or not self._copy_weights().equal(self._initial_weights)

    def _copy_weights(self) -> torch.Tensor:
        return torch.cat([torch.zeros(0), *(each.detach().cpu().ravel() for each in self.model.policy.parameters())])

    def _on_training_start(self) -> None:
        def update_progress(*_: int) -> None:
            self.model._current_progress_remaining = 1 - self._context.progress

        # SB3 anneals by steps alone, and a run limited by time would end at the full learning rate.
        self.model._update_current_progress_remaining = update_progress  # type: ignore[method-assign, assignment]
        self.model._num_timesteps_at_start = 0  # a resumed run is one call of `learn`
        update_progress()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        self._context.run_periodic_tasks(self.save)
