# python -m rl_zoo3.train --algo ppo --env maniploco/HuskyPickFlat-v0 --gym-packages maniploco_envs --conf-file zoo.yml
maniploco/HuskyPickFlat-v0:
  policy: MlpPolicy
  n_timesteps: 750000
  n_envs: 8
  n_steps: 256
  batch_size: 512
  gamma: 0.98
  gae_lambda: 0.85
  normalize: true
  policy_kwargs: "dict(net_arch=[128, 128], log_std_init=-1.4)"
