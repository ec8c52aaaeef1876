"""UnifiedPPO on an environment of your own: a cart and a slider on it, whose tip must reach a point."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from maniploco_agents import UnifiedPPO


class CartAndSlider(gym.Env):
    observation_space = spaces.Box(-10, 10, (3,))
    action_space = spaces.Dict({"cart": spaces.Box(-1, 1, (1,)), "slider": spaces.Box(-1, 1, (1,))})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array([0, 0, self.np_random.uniform(-1, 1)], np.float32)  # cart, slider, goal
        return self.state.copy(), {}

    def step(self, action: dict[str, np.ndarray]) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state[:2] = (self.state[:2] + 0.1 * np.concatenate([action["cart"], action["slider"]])).clip(
            (-2, -0.3), (2, 0.3)
        )
        cart, slider, goal = self.state.tolist()
        info = {"reward_reach": -abs(cart + slider - goal), "reward_drive": -0.05 * abs(action["cart"].item())}
        return self.state.copy(), sum(info.values()), False, False, info


def final_error(steps: int) -> float:
    env = gym.wrappers.TimeLimit(CartAndSlider(), 30)
    streams = {"cart": "drive", "slider": "reach"}
    model = UnifiedPPO("MlpPolicy", env, limb_streams=streams, n_steps=240, mixing_steps=1000, seed=0).learn(steps)
    errors = []
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for _ in range(30):
            observation, *_, info = env.step(model.predict(observation, deterministic=True)[0])
        errors.append(-info["reward_reach"])
    return float(np.mean(errors))


if __name__ == "__main__":
    print(f"The tip ends {final_error(10_000):.3f} from its goal")
