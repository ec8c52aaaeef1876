"""Updates UnifiedPPO's policy and estimator from a rollout, and adapts the learning rate."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from ..cuda_graph import GraphCache
from . import losses
from .base import UnifiedBase, get_trust_key
from .policy import HISTORY, Inputs

MIN_LEARNING_RATE = 1e-5
MAX_LEARNING_RATE = 1e-2


class PolicyOptimization(UnifiedBase):
    _graphs: GraphCache
    _graphed_state: Any = None
    """The optimizer's state that `_graphs` refers to."""

    def train(self) -> None:
        policy, rollout = self.policy, self.rollout
        if self.architecture and not self._tying:
            self.architecture["is_symmetric"] = False
        if not self._adapts_learning_rate:
            self._set_learning_rate(self.lr_schedule(self._current_progress_remaining))
        estimates = None
        # RMA fits φ only in its last phase, or in the last iteration of a call that is too short to have that phase.
        # ROA also fits it to the rollouts that z_μ drove, which is cheap.
        is_rma, is_last = policy.adaptation == "rma", self._current_progress_remaining <= 0
        if policy.encoder and (self._trains_estimator_only or is_last or not is_rma):
            estimates = self._train_estimator(self.settings.n_epochs if self._trains_estimator_only or is_rma else 1)
        if not self._trains_estimator_only:
            if self._tying:
                self._tying.project_weights()  # removes rounding errors
            self._train_policy(estimates)
            raw = rollout.raw_inputs
            policy.onboard_normalizer.update(raw.onboard)
            policy.privileged_normalizer.update(raw.privileged)
            if policy.estimator:
                policy.history_normalizer.update(rollout[HISTORY][:, -1])
        self._n_updates += 1
        self.logger.record("train/beta", self.beta)
        self.logger.record("train/lambda", self.regularization)
        self.logger.record("train/learning_rate", policy.optimizer.param_groups[0]["lr"])
        for limb, part in self.packing.slices.items():
            self.logger.record(f"train/std_{limb}", (policy.log_std.exp() / policy.output_gain)[part].mean().item())

    def _step_optimizer(self, loss: Tensor) -> Tensor:
        """Return the norm of the gradient. On a GPU, checking it here would wait for the device."""
        self.policy.optimizer.zero_grad()
        loss.backward()
        if self._tying:
            self._tying.project_gradients()
        norm = torch.nn.utils.clip_grad_norm_(
            self.policy.parameters(), self.max_grad_norm, error_if_nonfinite=loss.is_cpu, foreach=True
        )
        self.policy.optimizer.step()
        return norm

    def _run_update(self, update: Callable[[Mapping[str, Tensor]], Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        """Return `update(batch)`. On a GPU it is a CUDA graph, unless a subclass has its own `loss`."""
        if self.device.type != "cuda" or type(self).loss is not PolicyOptimization.loss:
            return update(batch)
        optimizer = self.policy.optimizer
        if self._graphed_state is not optimizer.state:  # loading a checkpoint replaces the tensors
            self._graphs, self._graphed_state = GraphCache(), optimizer.state

        def update_with_tensor_rates(inputs: Mapping[str, Tensor]) -> Tensor:
            stored_groups = [dict(group) for group in optimizer.param_groups]
            for group, rate in zip(optimizer.param_groups, inputs["learning_rates"], strict=True):
                group.update(lr=rate, capturable=torch.cuda.is_current_stream_capturing())
            try:
                return update(inputs)
            finally:
                for group, stored_group in zip(optimizer.param_groups, stored_groups, strict=True):
                    group.update(stored_group)

        rates = self._upload([group["lr"] for group in optimizer.param_groups])
        key = update.__name__, self._tying, self.vf_coef, self.ent_coef, self.max_grad_norm, self.settings.hint_coef
        return self._graphs.run(update_with_tensor_rates, {**batch, "learning_rates": rates}, key)

    def _upload(self, values: float | list[float]) -> Tensor:
        return torch.tensor(values).to(self.device, non_blocking=True)

    def _update_estimator(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Take one step on φ, and return z_φ from before it."""
        with self._low_precision():
            estimate = self.policy.estimate(batch[HISTORY]).float()
        self._step_optimizer(losses.compute_distance(estimate, batch["target"]))
        return estimate.detach()

    def _update_policy(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Take one step of PPO. Return the KL divergence, or NaN if the gradient was not finite."""
        loss, divergence = self.loss(batch)
        return divergence + 0 * self._step_optimizer(loss)

    def _train_estimator(self, epochs: int) -> Tensor:
        """Fit z_φ to sg[z_μ]. Returns z_φ for every sample, each from before φ was fitted to it in the last epoch."""
        policy, minibatch_count = self.policy, self.settings.n_minibatches
        with torch.no_grad(), self._low_precision():
            latent = policy.encode(self._inputs).float()
        for _ in range(epochs):
            estimates = []
            for history, target in zip(
                self.rollout[HISTORY].chunk(minibatch_count), latent.chunk(minibatch_count), strict=True
            ):
                estimates.append(self._run_update(self._update_estimator, {HISTORY: history, "target": target}))
        estimate = torch.cat(estimates)
        self.logger.record("adaptation/latent_gap", losses.compute_distance(latent, estimate).item())
        self.logger.record("adaptation/latent_spread", losses.compute_distance(latent, latent.mean(0)).item())
        return estimate

    def _train_policy(self, estimates: Tensor | None) -> None:
        policy, rollout, settings = self.policy, self.rollout, self.settings
        returns = rollout["returns"]
        policy.return_normalizer.update(returns)
        advantages = rollout["advantages"]
        if settings.advantage_clip:
            advantages = losses.clip_outliers(advantages, settings.advantage_clip)
        input_dtype = torch.bfloat16 if self._bfloat16 else torch.float32
        with torch.no_grad():
            samples = {
                "onboard": self._inputs.onboard.to(input_dtype),
                "privileged": self._inputs.privileged.to(input_dtype),
                "hint": self._inputs.hint,
                "action": rollout["action"],
                "log_prob": policy.log_prob(rollout["mean"], rollout["action"]),
                "advantage": losses.mix_advantages(advantages, self.beta),
                "target": policy.return_normalizer(returns),
            }
        samples |= {key: rollout[key] for key in self._trust_keys}
        if estimates is not None and self.regularization:
            samples["estimate"] = estimates
        if policy.adaptation == "history":
            samples[HISTORY] = rollout[HISTORY]
        schedules = {
            "clip_range": self._upload(self.clip_range(self._current_progress_remaining)),
            "regularization": self._upload(self.regularization),
        }
        for _ in range(settings.n_epochs):
            divergences = []
            for indices in torch.randperm(len(returns), device=self.device).chunk(settings.n_minibatches):
                batch = {name: values.index_select(0, indices) for name, values in samples.items()}
                divergences.append(self._run_update(self._update_policy, batch | schedules))
        if math.isnan(divergence := torch.stack(divergences).mean().item()):
            raise RuntimeError("the gradient of UnifiedPPO's loss is not finite")
        self._adapt_learning_rate(divergence)
        if settings.min_std:
            policy.log_std.data.clamp_(min=(settings.min_std * policy.output_gain).log())
        predicted = (returns - rollout["advantages"]).sum(1)
        self.logger.record(
            "train/explained_variance", explained_variance(predicted.cpu().numpy(), returns.sum(1).cpu().numpy())
        )

    def loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the loss of a minibatch, and the approximate KL divergence from the rollout's policy."""
        policy, inputs = self.policy, Inputs(*(batch[name] for name in Inputs._fields))
        with self._low_precision():
            latent = policy.latent(inputs, batch.get(HISTORY), estimated=False)
            mean, values = policy.action_mean(inputs, latent), policy.scaled_values(inputs)
        log_ratio = policy.log_prob(mean, batch["action"]) - batch["log_prob"]
        loss = losses.compute_surrogate_loss(log_ratio.clamp(max=10), batch["advantage"], batch["clip_range"])
        loss = loss + self.vf_coef * (values - batch["target"]).square().mean() - self.ent_coef * policy.log_std.sum()
        if bound_coef := self.settings.bound_coef:
            loss = loss + bound_coef * losses.compute_bound_loss((mean - inputs.hint) / policy.output_gain)
        for hint, part in policy.hints.items():
            trust = batch.get(get_trust_key(hint), 1.0)
            loss = loss + self.settings.hint_coef * losses.compute_distance(mean[:, part], inputs.hint[:, part], trust)
        if latent is not None and "estimate" in batch:
            loss = loss + batch["regularization"] * losses.compute_distance(latent.float(), batch["estimate"])
        return loss, 0.5 * log_ratio.detach().square().sum(1).mean()

    @property
    def _adapts_learning_rate(self) -> bool:
        is_constant = not (callable(self.learning_rate) or isinstance(self.learning_rate, list))
        return is_constant and self.learning_rate == self.settings.learning_rate and bool(self.settings.desired_kl)

    def _set_learning_rate(self, learning_rate: float) -> None:
        for group in self.policy.get_ppo_parameter_groups():
            group["lr"] = learning_rate

    def _adapt_learning_rate(self, divergence: float) -> None:
        self.logger.record("train/approx_kl", divergence)
        if self._adapts_learning_rate and self.settings.desired_kl:
            kl_fraction = np.interp(self._current_progress_remaining, (0, 0.5), (self.settings.final_kl_share, 1))
            factor = np.clip((self.settings.desired_kl * kl_fraction / (divergence + 1e-9)) ** 0.3, 0.6, 1.2)
            limits = min(MIN_LEARNING_RATE, self.lr_schedule(1)), max(MAX_LEARNING_RATE, self.lr_schedule(1))
            self._set_learning_rate(float(np.clip(self.policy.optimizer.param_groups[0]["lr"] * factor, *limits)))
