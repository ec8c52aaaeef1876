"""RLlib's own PPO on a flat id, with no help from maniploco_agents but a private Ray cluster."""

import gymnasium as gym

from maniploco_agents.cluster.connection import connected


def make(config: dict) -> gym.Env:
    return gym.make("maniploco_envs:maniploco/HuskyPickFlat-v0", **config)  # each worker imports the package


if __name__ == "__main__":
    with connected(None):
        from ray import tune
        from ray.rllib.algorithms.ppo import PPOConfig

        tune.register_env("husky", make)
        config = PPOConfig().environment("husky", env_config={"engine": "mujoco"}).env_runners(num_env_runners=0)
        algorithm = config.training(train_batch_size_per_learner=1000, num_epochs=3).build_algo()
        for _ in range(2):
            print("return", algorithm.train()["env_runners"]["episode_return_mean"])
        algorithm.stop()
