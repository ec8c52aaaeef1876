"""An agent in plain PyTorch, on the Dict spaces: a one-step actor-critic.

maniploco train husky --algo plain_torch:ActorCritic --engine mujoco --steps 50000
"""

from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Bernoulli, Normal


class ActorCritic:
    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Dict, seed: int, rate: float = 1e-3
    ) -> None:
        torch.manual_seed(seed)
        widths = {
            limb: 1 if isinstance(space, spaces.Discrete) else space.shape[0] for limb, space in action_space.items()
        }
        trunk = nn.Sequential(nn.Linear(observation_space["state"].shape[0], 128), nn.Tanh())
        heads = {limb: nn.Linear(128, width) for limb, width in widths.items()}
        self.limbs, self.net = list(widths), nn.ModuleDict({"trunk": trunk, "value": nn.Linear(128, 1), **heads})
        self.optimizer = torch.optim.Adam(self.net.parameters(), rate)

    def _forward(self, observation: Any) -> tuple[dict[str, Any], torch.Tensor]:
        features = self.net["trunk"](torch.as_tensor(observation["state"]))
        outputs = {limb: self.net[limb](features) for limb in self.limbs}
        choices = {
            limb: Bernoulli(logits=x) if limb == "gripper" else Normal(x.tanh(), 0.3) for limb, x in outputs.items()
        }
        return choices, self.net["value"](features)[:, 0]

    def _action(self, values: dict[str, torch.Tensor]) -> dict[str, Any]:
        return {limb: (x[:, 0].long() if limb == "gripper" else x).detach().numpy() for limb, x in values.items()}

    def learn(self, lesson: Any) -> None:
        observation, _ = lesson.envs.reset()
        while True:  # the lesson ends this loop when its budget is spent
            choices, value = self._forward(observation)
            drawn = {limb: choice.sample() for limb, choice in choices.items()}
            observation, reward, terminated, truncated, _ = lesson.envs.step(self._action(drawn))
            later = self._forward(observation)[1].detach() * torch.as_tensor(~(terminated | truncated))
            advantage = torch.as_tensor(reward).float() + 0.95 * later - value
            log_prob = sum(choices[limb].log_prob(x).sum(1) for limb, x in drawn.items())
            self.optimizer.zero_grad()
            (advantage.square() - advantage.detach() * log_prob).mean().backward()
            self.optimizer.step()

    def predict(self, observation: Any) -> dict[str, Any]:
        choices, _ = self._forward(observation)
        return self._action(
            {limb: choice.mean > 0.5 if limb == "gripper" else choice.mean for limb, choice in choices.items()}
        )

    def save(self, folder: Path) -> None:
        torch.save(self.net.state_dict(), folder / "net.pt")

    def load(self, folder: Path) -> None:
        self.net.load_state_dict(torch.load(folder / "net.pt", weights_only=True))
