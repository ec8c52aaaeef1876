"""The networks of UnifiedPPO."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from maniploco_envs import validation
from maniploco_envs.core.fields import HISTORY, PRIVILEGED
from maniploco_envs.core.spaces import ActionPacking

from ..environment import as_dict, get_shapes
from ..muon import MuonWithAdam
from ..normalizer import LIMIT, Normalizer

INITIAL_STD = 0.2
ESTIMATOR_LEARNING_RATE = 1e-3
POSITION_SCALE = 2.5  # rad for a position head's output of 1
POSITION_GAIN = 0.15  # fraction of the way to that position in one step; at 1, exploration noise saturates the rate
ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU}


def build_mlp(*widths: int, activate_last: bool = False, activation: str = "relu") -> nn.Sequential:
    """Return linear layers of the given `widths`, input first, with `activation` between them."""
    nonlinearity = ACTIVATIONS[validation.check_choice("activation", activation, ACTIVATIONS)]
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nonlinearity(inplace=True))]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))


class Estimator(nn.Module):
    """φ: a projection of each step, then two convolutions over time whose windows do not overlap.

    Such a convolution is a linear layer over a reshaped input, which a CPU runs several times faster.
    """

    def __init__(self, steps: int, width: int, latent: int) -> None:
        super().__init__()
        window = 2 if steps % 2 == 0 else 1
        self.layers = nn.Sequential(
            *build_mlp(width, 32, activate_last=True),
            *build_mlp(window * 32, 32, activate_last=True),
            *build_mlp(steps // window * 32, 64, latent),
        )

    def forward(self, history: Tensor) -> Tensor:
        for layer in self.layers:
            history = layer(history.reshape(-1, layer.in_features) if isinstance(layer, nn.Linear) else history)
        return history


class Inputs(NamedTuple):
    """A batch of observations, split into onboard inputs, privileged inputs and the action's offset."""

    onboard: Tensor
    privileged: Tensor
    hint: Tensor
    """The part of the action that does not pass through the network. The other two are normalised."""


class UnifiedPolicy(BasePolicy):
    """An actor with a shared trunk and one head for each reward stream, and a critic with one value for each.

    The actor reads every observation key but `privileged` and `history`, which reach it only as a latent.
    A key named `<limb>_hint` is added to that limb's action, so that the network learns a correction.
    For a limb in `rate_actions` that has no hint, the head outputs a position, and the action moves toward it.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        *,
        packing: ActionPacking,
        limb_groups: Sequence[Sequence[str]],
        streams: int,
        adaptation: str,
        rate_actions: Mapping[str, Mapping[str, Any]],
        ignored_columns: Mapping[str, Sequence[int]],
        optimizer: str,
        activation: str = "relu",
        input_limit: float = LIMIT,
        shared_layers: Sequence[int] = (256, 128),
        head_layers: Sequence[int] = (),
        critic_layers: Sequence[int] = (256, 128),
        latent_width: int = 20,
        encoder_inputs: int | None = None,
        initial_std: float | Mapping[str, float] = INITIAL_STD,
        use_hints: bool = True,
        kept_correction: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.packing, self.adaptation = packing, adaptation
        self.shapes = shapes = get_shapes(observation_space)
        self.onboard_keys = sorted(set(shapes) - {HISTORY, PRIVILEGED})
        self.hints = {
            f"{limb}_hint": action_slice
            for limb, action_slice in packing.slices.items()
            if use_hints and f"{limb}_hint" in shapes
        }
        onboard = sum(math.prod(shapes[key]) for key in self.onboard_keys)
        self.privileged_width = privileged = math.prod(shapes.get(PRIVILEGED, (0,)))
        latent = 0 if adaptation == "off" else validation.check_integer("latent_width", latent_width, 1)
        self.latent_width = latent
        encoder_inputs = validation.check_integer(
            "encoder_inputs", encoder_inputs or privileged, -privileged, privileged
        )
        self.encoder_inputs = encoder_inputs + privileged * (encoder_inputs < 0)  # a negative one counts from the end

        input_limit = validation.check_number("input_limit", input_limit, 1)
        self.onboard_normalizer = Normalizer(onboard, ignored_columns.get("onboard", ()), input_limit)
        self.privileged_normalizer = Normalizer(privileged)
        self.return_normalizer = Normalizer(streams)
        self.encoder = build_mlp(self.encoder_inputs, 64, latent) if adaptation in ("roa", "rma", "expert") else None
        self.estimator = Estimator(*shapes[HISTORY], latent) if latent else None  # type: ignore[call-arg]
        self.history_normalizer = (
            Normalizer(shapes[HISTORY][1], ignored_columns.get(HISTORY, ())) if latent else Normalizer(0)
        )
        widths = (onboard + latent, *shared_layers)
        self.trunk = build_mlp(*widths, activate_last=True, activation=activation)
        self.head_columns = columns = [
            [column for limb in group for column in range(packing.width)[packing.slices[limb]]] for group in limb_groups
        ]
        self.heads = nn.ModuleList(
            build_mlp(widths[-1], *head_layers, len(each), activation=activation) for each in columns
        )
        for head in self.heads:
            for parameter in head[-1].parameters():  # type: ignore[index]
                parameter.data *= 0.01
        self.critic = build_mlp(onboard + privileged, *critic_layers, streams)

        # `order` maps action columns to head outputs; `membership` maps them to the streams' probability ratios.
        self.order: Tensor
        self.membership: Tensor
        self.register_buffer("order", torch.tensor(np.argsort(np.concatenate(columns))), persistent=False)
        membership, std = torch.zeros(packing.width, streams), torch.full((packing.width,), INITIAL_STD)
        for stream, each in enumerate(columns):
            membership[each, min(stream, streams - 1)] = 1.0
        self.register_buffer("membership", membership, persistent=False)
        stds = initial_std if isinstance(initial_std, Mapping) else dict.fromkeys(packing.slices, initial_std)
        for limb, value in stds.items():
            action_slice = packing.slices[validation.check_choice("limb for initial_std", limb, packing.slices)]
            std[action_slice] = validation.check_number("initial_std", value, 1e-6)
        self.kept: Tensor
        self.register_buffer("kept", torch.ones(packing.width), persistent=False)
        for limb, fraction in (kept_correction or {}).items():
            hint = validation.check_choice("hint for kept_correction", f"{limb}_hint", self.hints)
            self.kept[self.hints[hint]] = validation.check_number("kept_correction", fraction, 0, 1)
        self._build_skip_connection(onboard, rate_actions)
        self.log_std = nn.Parameter((std * self.output_gain).log())
        self._optimizer_name, self._initial_learning_rate = optimizer, lr_schedule(1)

    def _build_skip_connection(self, onboard_width: int, rate_actions: Mapping[str, Mapping[str, Any]]) -> None:
        """The action's mean is `output_gain * heads + raw onboard inputs @ skip`."""
        widths = [math.prod(self.shapes[key]) for key in self.onboard_keys]
        skip, gain = torch.zeros(onboard_width, self.packing.width), torch.ones(self.packing.width)
        rows = dict(zip(self.onboard_keys, skip.split(widths), strict=True))
        for limb, action_slice in self.packing.slices.items():
            if (hint := f"{limb}_hint") in self.hints:
                width = action_slice.stop - action_slice.start
                rows[hint][-width:, action_slice] = torch.eye(
                    width
                )  # under VecFrameStack, the newest frame is the last
            elif rate_action := rate_actions.get(limb):
                action_per_radian = POSITION_GAIN / torch.tensor(rate_action["max_step"])
                gain[action_slice] = POSITION_SCALE * action_per_radian
                rows[rate_action["key"]][:, action_slice] = -action_per_radian * torch.tensor(rate_action["weights"])
        self.skip: Tensor
        self.output_gain: Tensor
        self.register_buffer("skip", skip, persistent=False)
        self.register_buffer("output_gain", gain, persistent=False)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:  # type: ignore[override]
        """It is built on first use: PyTorch's first optimizer imports its compiler, which inference does not need."""
        # ROA and RMA fit φ by regression, apart from PPO; with no encoder it is part of the actor.
        estimator_parameters = list(self.estimator.parameters()) if self.encoder and self.estimator else []
        ppo_parameters = [
            parameter
            for parameter in self.parameters()
            if all(parameter is not other for other in estimator_parameters)
        ]
        groups = [(ppo_parameters, self._initial_learning_rate), (estimator_parameters, ESTIMATOR_LEARNING_RATE)]
        if self._optimizer_name == "adam":
            return torch.optim.Adam([{"params": each, "lr": rate} for each, rate in groups], fused=True)
        networks: list[Any] = [*self.heads, self.critic, self.encoder, self.estimator and self.estimator.layers]
        hidden_layers = [*self.trunk, *(layer for network in networks if network for layer in network[:-1])]
        matrices = {layer.weight for layer in hidden_layers if isinstance(layer, nn.Linear)}
        return MuonWithAdam(
            {"params": [each for each in parameters if (each in matrices) == is_muon], "lr": rate, "muon": is_muon}
            for is_muon in (False, True)
            for parameters, rate in groups
        )

    def get_ppo_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's groups that follow PPO's learning rate. The groups between them are φ's."""
        return self.optimizer.param_groups[::2]

    @property
    def deployed_keys(self) -> list[str]:
        """The observation keys that `predict` reads. Only an expert reads `privileged`."""
        return self.onboard_keys + {"off": [], "expert": [PRIVILEGED]}.get(self.adaptation, [HISTORY])

    def raw_inputs(self, observation: Mapping[str, Tensor]) -> Inputs:
        onboard = torch.cat([observation[key].flatten(1) for key in self.onboard_keys], dim=1)
        privileged = observation[PRIVILEGED].flatten(1) if PRIVILEGED in observation else onboard[:, :0]
        return Inputs(onboard, privileged, onboard @ self.skip)

    def normalized(self, raw: Inputs) -> Inputs:
        privileged = self.privileged_normalizer(raw.privileged) if raw.privileged.shape[1] else raw.privileged
        return Inputs(self.onboard_normalizer(raw.onboard), privileged, raw.hint)

    def encode(self, inputs: Inputs) -> Tensor:
        """Return z_μ, the encoder's latent of the privileged inputs."""
        assert self.encoder is not None
        return self.encoder(inputs.privileged[:, : self.encoder_inputs])

    def estimate(self, history: Tensor) -> Tensor:
        """Return z_φ, the estimator's latent of a (samples, steps, width) `history`."""
        assert self.estimator is not None
        return self.estimator(self.history_normalizer(history))

    def latent(self, inputs: Inputs, history: Tensor | None, estimated: bool) -> Tensor | None:
        """Return z_φ if `estimated` or if there is no encoder, otherwise z_μ; None if adaptation is off."""
        if self.estimator is None:
            return None
        if self.encoder is not None and not estimated:
            return self.encode(inputs)
        assert history is not None
        return self.estimate(history)

    def action_mean(self, inputs: Inputs, latent: Tensor | None) -> Tensor:
        features = inputs.onboard if latent is None else torch.cat([inputs.onboard.to(latent.dtype), latent], dim=1)
        features = self.trunk(features)
        outputs = torch.cat([head(features) for head in self.heads], dim=1).float().index_select(1, self.order)
        return torch.addcmul(inputs.hint, outputs, self.output_gain)

    def log_prob(self, mean: Tensor, action: Tensor) -> Tensor:
        """Return the (samples, streams) log probabilities of `action`, up to a constant."""
        return (-0.5 * ((action - mean) * (-self.log_std).exp()) ** 2 - self.log_std) @ self.membership

    def scaled_values(self, inputs: Inputs) -> Tensor:
        return self.critic(torch.cat([inputs.onboard, inputs.privileged], dim=1)).float()

    def values(self, inputs: Inputs) -> Tensor:
        return self.scaled_values(inputs) * self.return_normalizer.std + self.return_normalizer.mean

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        inputs = self.normalized(self.raw_inputs(observation))
        mean = self.action_mean(inputs, self.latent(inputs, observation.get(HISTORY), self.adaptation != "expert"))
        mean = inputs.hint + self.kept * (mean - inputs.hint)
        return mean if deterministic else mean + torch.randn_like(mean) * self.log_std.exp()

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        """Convert only `deployed_keys`, so that the other keys may be absent."""
        arrays, batched = select_batches(as_dict(observation), {key: self.shapes[key] for key in self.deployed_keys})
        return {key: torch.tensor(array, device=self.device) for key, array in arrays.items()}, batched


def select_batches(
    observation: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, np.ndarray], bool]:
    """Return the keys in `shapes` as float32 batches, and whether `observation` was a batch."""
    arrays, batched = {}, False
    for key, shape in shapes.items():
        if key not in observation:
            remedy = "; create the environment with controller='observe'" if key.endswith("_hint") else ""
            raise ValueError(f"the observation lacks the key {key!r}; this policy reads {list(shapes)}{remedy}")
        array = np.asarray(observation[key], np.float32)
        if array.shape == shape:
            array = array[None]
        elif array.shape[1:] == shape:
            batched = True
        else:
            raise ValueError(
                f"the observation {key!r} must have the shape {shape}, or be a batch of them, not {array.shape}"
            )
        arrays[key] = array
    return arrays, batched
