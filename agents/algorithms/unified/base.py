"""Builds UnifiedPPO's network for an environment, and holds its settings and schedules."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from maniploco_envs import validation
from maniploco_envs.core.fields import label_observation, select_columns
from maniploco_envs.core.rewards import LOCOMOTION, MANIPULATION
from maniploco_envs.core.structure import TaskStructure

from ...vec_env import PlaceholderVectorEnv, derive_seed
from .. import environment
from ..environment import ObservationStatistics, as_dict
from ..normalizer import Normalizer
from ..schedules import build_schedule
from . import losses
from .policy import HISTORY, PRIVILEGED, Inputs, UnifiedPolicy
from .rollout import Rollout
from .settings import Settings
from .symmetry import WeightTying

SB3_ATTRIBUTES = ("n_steps", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")
"""The settings that SB3 keeps as attributes of the model, where users may change them."""


def get_trust_key(hint: str) -> str:
    return f"{hint.removesuffix('_hint')}_trust"


def fix_given_learning_rate(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Disable adaptation of a given `learning_rate`, as in SB3. With `desired_kl`, it is the initial value."""
    return ({"desired_kl": None} if "learning_rate" in settings else {}) | dict(settings)


class UnifiedBase(OnPolicyAlgorithm):
    """The state that rollout collection and optimization share.

    Attributes:
        rollout: The current iteration's experience.
        streams: The names of the reward streams, or none without advantage mixing.
    """

    policy_aliases: ClassVar = {
        "MlpPolicy": UnifiedPolicy,
        "MultiInputPolicy": UnifiedPolicy,
        "UnifiedPolicy": UnifiedPolicy,
    }
    policy: UnifiedPolicy  # type: ignore[assignment]
    _inputs: Inputs
    """The rollout's normalized inputs."""
    _trains_estimator_only: bool
    """Whether the rollout was driven by z_φ, so that this iteration trains only φ."""

    def __init__(
        self,
        policy: str | type[UnifiedPolicy],
        env: Any,
        *,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "cpu",
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        self.settings = parsed_settings = validation.build_dataclass(
            Settings, fix_given_learning_rate(settings), "setting"
        )
        self.architecture: dict[str, Any] | None = None
        """What the network took from its first environment's structure. Checkpoints store it."""
        self.env_description: dict[str, Any] | None = None
        """The id and the keywords of the environment, so that tools can create it for a saved model."""
        self._previous_timesteps = 0
        self._stored_statistics: ObservationStatistics = {}
        self._staggers_first_reset = isinstance(env, str)
        if env is not None:
            env, packing = environment.pack_actions(env)
            if packing is None:
                raise ValueError("UnifiedPPO needs an environment with Dict actions, one key a limb; use PPO for a Box")
            self.packing = packing
        super().__init__(
            self._get_policy_from_name(policy) if isinstance(policy, str) else policy,  # type: ignore[arg-type]
            env,
            learning_rate=parsed_settings.learning_rate,  # type: ignore[arg-type]
            **{name: getattr(parsed_settings, name) for name in SB3_ATTRIBUTES},
            use_sde=False,
            sde_sample_freq=-1,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = build_schedule("learning_rate", self.learning_rate, 1)

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.clip_range = build_schedule("clip_range", self.settings.clip_range)
        self.env_description = environment.describe_env(self.env)
        self.set_random_seed(self.seed)
        settings, limbs = self.settings, self.packing.slices
        stream_by_limb = settings.limb_streams or {
            limb: LOCOMOTION if limb in ("base", "legs") else MANIPULATION for limb in limbs
        }
        if stream_by_limb.keys() != limbs.keys():
            raise ValueError(f"limb_streams must name the limbs {list(limbs)}, and names {list(stream_by_limb)}")
        stream_names = list(dict.fromkeys(stream_by_limb[limb] for limb in limbs))
        for stream in (*settings.stream_gamma, *settings.stream_gae_lambda):
            validation.check_choice("stream", stream, stream_names)
        self.streams = stream_names if settings.advantage_mixing else []
        is_new = self.architecture is None
        if self.architecture is None:
            self.architecture = self._choose_architecture()
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space,
            self.action_space,
            self.lr_schedule,
            packing=self.packing,
            limb_groups=[[limb for limb in limbs if stream_by_limb[limb] == name] for name in stream_names],
            streams=len(self.streams) or 1,
            adaptation=self._choose_adaptation(),
            rate_actions=self.architecture.get("rate_actions", {}),
            ignored_columns=self.architecture.get("ignored_columns", {}),
            optimizer=settings.optimizer,
            **self.policy_kwargs,
        ).to(self.device)
        for normalizer in self._get_normalizers():
            normalizer.max_count = settings.normalizer_window or math.inf
        self._tie_weights()
        if is_new and self._tying:
            self._tying.initialize_weights()
        self.rollout = self.rollout_buffer = Rollout(self.n_steps)  # type: ignore[assignment]
        self._trust_keys = [key for key in map(get_trust_key, self.policy.hints) if key in self.policy.shapes]
        has_native_bfloat16 = self.device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self._bfloat16 = has_native_bfloat16 if settings.bfloat16 is None else settings.bfloat16

    def _get_normalizers(self) -> list[Normalizer]:
        return [module for module in self.policy.modules() if isinstance(module, Normalizer)]

    def _choose_architecture(self) -> dict[str, Any]:
        structure = environment.find_task_structure(self.env)
        rate_actions = structure.rate_actions if structure and self.settings.position_head else {}
        return {
            "is_symmetric": bool(self.settings.symmetry and structure and structure.symmetry),
            "ignored_columns": self._find_ignored_columns(structure),
            "rate_actions": {
                limb: {"key": each.key, "weights": each.weights.tolist(), "max_step": each.max_step.tolist()}
                for limb, each in rate_actions.items()
            },
        }

    def _find_ignored_columns(self, structure: TaskStructure | None) -> dict[str, list[int]]:
        """Return the columns of the setting `ignored_inputs`, in the onboard inputs and in one step of the history."""
        is_placeholder = isinstance(getattr(self.env, "env", None), PlaceholderVectorEnv)  # a checkpoint follows
        if not (names := self.settings.ignored_inputs) or is_placeholder:
            return {}
        if structure is None:
            raise ValueError("ignored_inputs names observation fields, and this environment declares none")
        shapes = environment.get_shapes(self.observation_space)
        labels = label_observation(shapes, structure.groups)
        onboard_labels = [each for key in sorted(shapes.keys() - {HISTORY, PRIVILEGED}) for each in labels[key]]
        step_labels = labels[HISTORY][: shapes[HISTORY][1]] if HISTORY in shapes else []
        history_columns = [column for column, each in enumerate(step_labels) if each & set(names)]
        return {"onboard": select_columns(onboard_labels, names), HISTORY: history_columns}

    def _tie_weights(self) -> None:
        """Tie the weights, provided that the network has been symmetric in all of its training."""
        structure, self._tying = environment.find_task_structure(self.env), None
        for normalizer in self._get_normalizers():
            normalizer.set_mirror(None)
        if self.architecture and self.architecture["is_symmetric"] and self.settings.symmetry:
            self._tying = structure and structure.symmetry and WeightTying(self.policy, structure.symmetry)

    def _choose_adaptation(self) -> str:
        adaptation, missing = self.settings.adaptation, {HISTORY, PRIVILEGED} - set(as_dict(self.observation_space))
        if not isinstance(adaptation, str):
            adaptation = "roa" if adaptation or (adaptation is None and not missing) else "off"
        if adaptation == "history":
            missing.discard(PRIVILEGED)
        if adaptation != "off" and missing:
            raise ValueError(
                f"adaptation={adaptation!r} needs the observation keys {sorted(missing)}; "
                "pass privileged=True, history=10 to the environment"
            )
        return adaptation

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.env is not None:
            self.env.seed(derive_seed(seed, self.num_timesteps))

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        self._staggers_first_reset = isinstance(env, str)
        env = self._wrap_env(environment.pack_actions(env)[0], self.verbose)
        force_reset |= env.num_envs != self.n_envs
        self.n_envs = env.num_envs
        super().set_env(env, force_reset)
        self.rollout = self.rollout_buffer = Rollout(self.n_steps)  # type: ignore[assignment]
        self.env_description = environment.describe_env(env)
        self._stored_statistics = {}
        self._tie_weights()

    @property
    def lifetime_timesteps(self) -> int:
        """The steps of every call of `learn`, including those that reset `num_timesteps`."""
        return self._previous_timesteps + self.num_timesteps

    @property
    def beta(self) -> float:
        """The current advantage mixing coefficient β."""
        return self.settings.max_mixing * losses.compute_ramp(self.lifetime_timesteps, 0, self.settings.mixing_steps)

    @property
    def regularization(self) -> float:
        """The current weight λ of ROA's regularization loss."""
        settings = self.settings
        weight = settings.regularization if self.policy.adaptation in ("roa", "expert") else 0.0
        return weight * losses.compute_ramp(
            self.lifetime_timesteps, settings.regularization_start, settings.regularization_end
        )

    def _get_observation_statistics(self) -> ObservationStatistics:
        """Return VecNormalize's statistics, for inversion: hints are actions, and the policy has its own normalizer."""
        return environment.get_observation_statistics(self.get_vec_normalize_env()) or self._stored_statistics

    def _denormalize(self, observation: Any) -> Mapping[str, Any]:
        return environment.denormalize(observation, self._get_observation_statistics())

    def _low_precision(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16, cache_enabled=False)

    def _to_tensors(self, observation: Any) -> dict[str, Tensor]:
        return {
            key: torch.as_tensor(value, dtype=torch.float32, device=self.device)
            for key, value in as_dict(observation).items()
        }
