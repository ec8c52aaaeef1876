"""Vanilla policy gradient, the picking paper's simplest baseline."""

from typing import Any

from stable_baselines3 import A2C
from stable_baselines3.common.buffers import RolloutBuffer


class _RewardsToGo(RolloutBuffer):
    def compute_returns_and_advantage(self, last_values: Any, dones: Any) -> None:
        self.values[:] = 0
        super().compute_returns_and_advantage(last_values * 0, dones)


class PolicyGradient(A2C):
    """REINFORCE: one gradient step a batch on discounted rewards to go, standardised, with no learned baseline."""

    def __init__(self, policy: Any, env: Any, n_steps: int = 150, **kwargs: Any) -> None:
        fixed = {"gae_lambda": 1.0, "vf_coef": 0.0, "normalize_advantage": True, "use_rms_prop": False}
        super().__init__(policy, env, n_steps=n_steps, rollout_buffer_class=_RewardsToGo, **fixed, **kwargs)  # type: ignore[arg-type]

    def _setup_model(self) -> None:
        super()._setup_model()
        for parameter in self.policy.value_net.parameters():  # SB3 adds this unused head's value to a time-out's reward
            parameter.data.zero_()
