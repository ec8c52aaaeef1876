"""Stock PPO learns LeggedPress by giving commands to the shipped tracking policy: python press_with_ppo.py [STEPS]"""

import sys
import time

import gymnasium as gym
from stable_baselines3 import PPO

import maniploco_agents
from maniploco_agents.vec_env import BatchVecEnv
from maniploco_envs.commanding.wrappers import CommandAction, CommandVectorAction

PRESS = "maniploco/LeggedPress-v1"


def train(steps: int, seed: int = 0) -> PPO:
    worlds = gym.make_vec(PRESS, 64, engine="mujoco", autoreset_mode="SameStep", max_episode_steps=400)
    env = BatchVecEnv(CommandVectorAction(worlds, maniploco_agents.load("wholebody")), stagger=True)
    settings = {"n_steps": 32, "batch_size": 256, "gamma": 0.95, "gae_lambda": 0.8, "learning_rate": 1e-3}
    return PPO("MlpPolicy", env, **settings, policy_kwargs={"log_std_init": -1.0}, seed=seed).learn(steps)


def score(model: PPO, episodes: int) -> float:
    """In PyBullet."""
    env, successes = CommandAction(gym.make(PRESS), maniploco_agents.load("wholebody")), 0
    for episode in range(episodes):
        (observation, info), ended = env.reset(seed=1_000_000 + episode), False
        while not ended:
            observation, _, terminated, truncated, info = env.step(model.predict(observation, deterministic=True)[0])
            ended = terminated or truncated
        successes += info["is_success"]
    return successes / episodes


if __name__ == "__main__":
    start = time.perf_counter()
    model = train(int(sys.argv[1]) if sys.argv[1:] else 200_000)
    print(f"Trained for {time.perf_counter() - start:.0f} s; success {score(model, 100):.0%}")
    print(f"Untrained: success {score(train(0), 20):.0%}")
