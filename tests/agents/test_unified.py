"""UnifiedPPO: both losses against analytic gradients, and compatibility with SB3's tools."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import HUSKY, LEGGED, LEGGED_V1, is_equal
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env as make_sb3_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import maniploco_envs
from maniploco_agents import UnifiedPPO, make_vec_env
from maniploco_agents.algorithms.normalizer import Normalizer
from maniploco_agents.algorithms.unified import losses

SMALL = {"n_steps": 8, "n_minibatches": 2, "bfloat16": False, "seed": 0}


class TargetMatchingEnv(gym.Env):
    """Rewards each limb for matching its observed target. Every second step returns `done_flags`."""

    action_space = gym.spaces.Dict({"arm": gym.spaces.Box(-1, 1, (1,)), "legs": gym.spaces.Box(-1, 1, (1,))})
    observation_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, done_flags=(False, True)):
        self.done_flags, self.observations = done_flags, []

    def observe(self):
        self.observations.append(self.np_random.uniform(-0.8, 0.8, 2).astype(np.float32))
        return self.observations[-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        arm, legs = -np.abs(self.observations[-1] - (action["arm"][0], action["legs"][0]))
        ends = self.done_flags if self.steps == 2 else (False, False)
        return self.observe(), arm + legs, *ends, {"reward_manipulation": arm, "reward_locomotion": legs}


@pytest.fixture
def legged(make):
    return make(LEGGED, 2, engine="mujoco", privileged=True, autoreset_mode="SameStep", max_episode_steps=6)


@pytest.fixture(params=[LEGGED, LEGGED_V1], ids=["hints", "position head"])
def legged_envs_by_head(make, request):
    return make(request.param, 2, engine="mujoco", privileged=True, autoreset_mode="SameStep")


def test_mixing_weights_each_limb_by_its_own_advantage_plus_beta_times_the_other():
    advantage = torch.tensor([[3.0, 1.0], [-3.0, -1.0]])  # a joint standard deviation of √5
    log_ratio = torch.zeros(2, 2, requires_grad=True)
    losses.compute_surrogate_loss(log_ratio, losses.mix_advantages(advantage, beta=0.5), 0.2).backward()
    np.testing.assert_allclose(log_ratio.grad, -np.array([[3.5, 2.5], [-3.5, -2.5]]) / np.sqrt(5) / 2, rtol=1e-6)


def test_each_limb_is_clipped_alone():
    log_ratio = torch.tensor([[1.5, 1.1], [1.5, 0.5]]).log().requires_grad_()
    losses.compute_surrogate_loss(log_ratio, torch.tensor([[1.0, 1.0], [-1.0, -1.0]]), 0.2).backward()
    np.testing.assert_allclose(log_ratio.grad, [[0, -1.1 / 2], [1.5 / 2, 0]], rtol=1e-6)


def test_outlying_advantages_are_clipped_stream_by_stream():
    advantage = torch.tensor([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0], [-3.0, -1.0]])  # mean absolute deviations 1.5 and 1
    assert losses.clip_outliers(advantage, 1.2).T.tolist() == [pytest.approx([1, 1, 1, -1.8]), [1, -1, 1, -1]]


def test_roa_gradients_are_unit_vectors_with_stop_gradients():
    encoded, estimated = torch.tensor([[3.0, 4.0]], requires_grad=True), torch.zeros(1, 2, requires_grad=True)
    (0.1 * losses.compute_distance(encoded, estimated) + losses.compute_distance(estimated, encoded)).backward()
    np.testing.assert_allclose(encoded.grad, [[0.06, 0.08]], rtol=1e-6)
    np.testing.assert_allclose(estimated.grad, [[-0.6, -0.8]], rtol=1e-6)


def test_model_loss_has_analytic_gradients(legged):
    model = UnifiedPPO("MlpPolicy", legged, hint_coef=0, **SMALL)
    policy = model.policy
    inputs = policy.normalized(policy.raw_inputs(model._to_tensors(legged.reset(seed=0)[0])))
    with torch.no_grad():
        latent = policy.encode(inputs)
        mean = policy.action_mean(inputs, latent)
        batch = inputs._asdict() | {"action": mean + 0.1, "log_prob": policy.log_prob(mean, mean + 0.1)}
    batch |= {"target": torch.zeros(2, 2), "estimate": latent + 1, "clip_range": 0.2, "regularization": 0.3}
    model.loss(batch | {"advantage": torch.tensor([[2.0, -1.0]] * 2)})[0].backward()
    # d log π / d mean = (a - mean) / σ² = 2.5
    np.testing.assert_allclose(policy.heads[0][-1].bias.grad, [-2 * 2.5] * 6, rtol=1e-4)
    np.testing.assert_allclose(policy.heads[1][-1].bias.grad, [2.5] * 12, rtol=1e-4)
    policy.zero_grad()
    model.loss(batch | {"advantage": torch.zeros(2, 2)})[0].backward()
    np.testing.assert_allclose(policy.encoder[-1].bias.grad, [-0.3 / np.sqrt(20)] * 20, rtol=1e-4)
    assert all(parameter.grad is None for parameter in policy.estimator.parameters())


def test_bound_loss_acts_only_on_outputs_beyond_one(legged_envs_by_head):
    model = UnifiedPPO("MlpPolicy", legged_envs_by_head, hint_coef=0, bound_coef=4, symmetry=False, **SMALL)
    policy, output_layer = model.policy, model.policy.heads[0][-1]
    output_layer.weight.data.zero_()
    output_layer.bias.data = torch.tensor([1.5, -1.25, 0.9, -0.9, 0, 0])
    inputs = policy.normalized(policy.raw_inputs(model._to_tensors(legged_envs_by_head.reset(seed=0)[0])))
    zeros = dict.fromkeys(("log_prob", "target", "advantage"), torch.zeros(2, 2))
    model.loss(inputs._asdict() | zeros | {"action": torch.zeros(2, 18), "clip_range": 0.2})[0].backward()
    np.testing.assert_allclose(output_layer.bias.grad, [4, -2, 0, 0, 0, 0], atol=1e-5)


def test_hint_loss_scales_with_trust_and_predict_applies_kept_correction(legged):
    model = UnifiedPPO("MlpPolicy", legged, hint_coef=0.5, policy_kwargs={"kept_correction": {"legs": 0.25}}, **SMALL)
    policy, (observation, _) = model.policy, legged.reset(seed=0)
    for head in policy.heads:
        head[-1].weight.data.zero_(), head[-1].bias.data.fill_(0.1)
    inputs, zeros = policy.normalized(policy.raw_inputs(model._to_tensors(observation))), torch.zeros(2, 2)
    batch = inputs._asdict() | {"action": inputs.hint, "log_prob": zeros, "target": zeros, "advantage": zeros}
    model.loss(batch | {"legs_trust": torch.tensor([1.0, 8.0]), "clip_range": 0.2})[0].backward()
    np.testing.assert_allclose(policy.heads[0][-1].bias.grad, [0.5 / np.sqrt(6)] * 6, rtol=1e-4)
    np.testing.assert_allclose(policy.heads[1][-1].bias.grad, [0.5 * 4.5 / np.sqrt(12)] * 12, rtol=1e-4)
    packed = policy.predict(observation, deterministic=True)[0]
    np.testing.assert_allclose(packed[:, 6:], observation["legs_hint"] + 0.025, atol=1e-6)


@pytest.mark.parametrize(("done_flags", "bootstraps"), [((False, True), 1), ((True, False), 0), ((True, True), 0)])
def test_each_stream_bootstraps_truncation_from_terminal_observation(done_flags, bootstraps):
    env = TargetMatchingEnv(done_flags)
    discounts = {"stream_gamma": {"locomotion": 0.6}, "stream_gae_lambda": {"manipulation": 0.2}}
    model = UnifiedPPO("MlpPolicy", env, gamma=0.9, gae_lambda=0.5, **discounts, **SMALL | {"n_steps": 3})
    model.policy.values = lambda inputs: inputs.onboard * 1.01 * torch.tensor([10.0, -20.0])
    model.train = lambda: None
    model.learn(3)
    value, reward = np.array(env.observations) * [10, -20], model.rollout["rewards"].numpy()  # index 2 is terminal
    gamma, gae_lambda = np.array([[0.9, 0.6], [0.2, 0.5]])
    second = reward[1] + gamma * bootstraps * value[2] - value[1]
    first = reward[0] + gamma * value[1] - value[0] + gamma * gae_lambda * second
    expected = [first + value[0], second + value[1], reward[2] + gamma * value[4]]
    np.testing.assert_allclose(model.rollout["returns"], expected, atol=1e-4)


@pytest.mark.parametrize("ending", ["time-out", "failure", "both"])
def test_truncations_are_bootstrapped_on_every_task(make_task, task, ending):
    maniploco_envs.register_termination_term(task, "at_once", lambda s: ending != "time-out")
    env = make_task(
        1, autoreset_mode="SameStep", termination_terms=["at_once"], max_episode_steps=9 if ending == "failure" else 1
    )
    model = UnifiedPPO("MlpPolicy", env, gamma=0.9, **SMALL | {"n_steps": 1})
    model.train, info = lambda: None, {}
    model.learn(1, callback=lambda variables, _: info.update(variables["infos"][0]) or True)
    terminal_observation = model._to_tensors({key: value[None] for key, value in info["terminal_observation"].items()})
    value = (
        model.policy.values(model.policy.normalized(model.policy.raw_inputs(terminal_observation))).detach().numpy()[0]
    )
    expected = [info["reward_manipulation"], info["reward_locomotion"]] + 0.9 * value * (ending == "time-out")
    np.testing.assert_allclose(model.rollout["returns"][0], expected, atol=1e-5)


@pytest.mark.parametrize("mixing", [True, False])
def test_unified_ppo_learns_custom_env(mixing):
    env = DummyVecEnv([lambda: maniploco_envs.FlatAction(TargetMatchingEnv())] * 8)
    model = UnifiedPPO("MlpPolicy", env, advantage_mixing=mixing, **SMALL | {"n_steps": 32}).learn(8000)
    action, _ = model.predict(np.array([0.5, -0.3]), deterministic=True)
    assert (action["arm"][0], action["legs"][0]) == pytest.approx((0.5, -0.3), abs=0.1)
    assert model.rollout["rewards"].shape[1] == (2 if mixing else 1)


@pytest.mark.parametrize("adaptation", ["roa", "rma", "history", "off", "expert"])
def test_only_an_expert_reads_privileged_values_when_deployed(legged, adaptation):
    network = {"head_layers": [16], "encoder_inputs": 28}
    model = UnifiedPPO("MlpPolicy", legged, adaptation=adaptation, policy_kwargs=network, **SMALL).learn(64)
    observation, _ = legged.reset(seed=0)
    action = model.policy.predict(observation, deterministic=True)[0]

    def is_read(key):
        return not is_equal(
            action, model.policy.predict(observation | {key: observation[key] + 1}, deterministic=True)[0]
        )

    assert is_read("privileged") == (adaptation == "expert")
    assert is_read("history") == (adaptation in ("roa", "rma", "history"))
    deployed_observation = {key: observation[key] for key in model.policy.deployed_keys}
    np.testing.assert_allclose(model.policy.predict(deployed_observation, deterministic=True)[0], action, atol=1e-5)


def test_estimator_iteration_updates_only_estimator(legged):
    model = UnifiedPPO("MlpPolicy", legged, estimator_period=2, **SMALL).learn(16)
    before = {name: value.clone() for name, value in model.policy.state_dict().items()}
    model.learn(16, reset_num_timesteps=False)
    changed = {name.split(".")[0] for name, value in model.policy.state_dict().items() if not value.equal(before[name])}
    assert changed == {"estimator"}


def test_save_and_load_keep_actions_optimiser_and_schedules(legged, tmp_path):
    model = UnifiedPPO("MultiInputPolicy", legged, mixing_steps=128, **SMALL).learn(64)
    model.save(tmp_path / "model")
    observation = legged.reset(seed=0)[0]
    assert is_equal(
        *(
            dict(each.predict(observation, deterministic=True)[0])
            for each in (model, UnifiedPPO.load(tmp_path / "model"))
        )
    )
    loaded = UnifiedPPO.load(tmp_path / "model", legged)
    assert (loaded.num_timesteps, loaded.beta) == (64, 0.5)
    torch.testing.assert_close(
        loaded.policy.optimizer.state_dict()["state"], model.policy.optimizer.state_dict()["state"]
    )
    assert loaded.learn(64, reset_num_timesteps=False).beta == 1


def test_unified_ppo_supports_sb3_callbacks_and_evaluation(make, tmp_path):
    single = make(HUSKY, engine="mujoco", max_episode_steps=4)
    batched = VecMonitor(make_vec_env(HUSKY, 2, engine="mujoco", max_episode_steps=4))
    callbacks = [
        EvalCallback(batched, eval_freq=8, n_eval_episodes=2, best_model_save_path=tmp_path),
        CheckpointCallback(8, tmp_path),
    ]
    model = UnifiedPPO("MlpPolicy", single, tensorboard_log=tmp_path, **SMALL).learn(16, callbacks)
    assert UnifiedPPO.load(tmp_path / "best_model").num_timesteps in (8, 16)
    assert list(tmp_path.glob("UnifiedPPO_1/events*"))
    for env in (single, model.get_env(), batched):
        assert evaluate_policy(model, env, 2, return_episode_rewards=True, warn=False)[1] == [4, 4]
    assert model.predict(single.reset()[0])[0] in single.action_space


def test_invalid_settings_are_rejected(make, legged):
    with pytest.raises(ValueError, match="did you mean 'gamma'"):
        UnifiedPPO("MlpPolicy", legged, gama=0.9)
    with pytest.raises(ValueError, match="privileged=True"):
        UnifiedPPO("MlpPolicy", make(LEGGED), adaptation=True)
    with pytest.raises(ValueError, match="Dict actions"):
        UnifiedPPO("MlpPolicy", "Pendulum-v1")
    with pytest.raises(ValueError, match="reward_wheels"):
        UnifiedPPO("MlpPolicy", TargetMatchingEnv(), limb_streams={"arm": "manipulation", "legs": "wheels"}).learn(1)


def test_sb3_ppo_accepts_flat_id(task):
    assert PPO("MlpPolicy", maniploco_envs.TASKS[task].flat_id, n_steps=8, batch_size=8).learn(8).num_timesteps == 8


def test_vec_env_matches_sb3_vec_env(task, engine):
    kwargs, env_id = {"engine": engine, "max_episode_steps": 3}, maniploco_envs.TASKS[task].flat_id
    actual_env, expected_env = (
        make_vec_env(env_id, 2, seed=5, **kwargs),
        make_sb3_vec_env(env_id, 2, seed=5, env_kwargs=kwargs),
    )
    actual_env, expected_env = VecNormalize(actual_env), VecNormalize(expected_env)
    assert is_equal(actual_env.reset(), expected_env.reset())
    for action in np.random.default_rng(0).uniform(-1, 1, (7, 2, *actual_env.action_space.shape)):
        (*arrays, infos), (*expected, expected_infos) = actual_env.step(action), expected_env.step(action)
        assert is_equal(arrays, expected)
        for info, expected_info in zip(infos, expected_infos, strict=True):
            if "episode" in expected_info:
                assert info.pop("episode") == pytest.approx(
                    {key: expected_info["episode"][key] for key in "rl"}, abs=1e-5
                )
                del expected_info["episode"]
            assert is_equal(info, expected_info)
    actual_env.close(), expected_env.close()


def test_windowed_normalizer_discounts_old_samples():
    normalizer = Normalizer(1)
    normalizer.max_count = 10
    for value in (0.0, 0.0, 0.0, 8.0):
        normalizer.update(torch.full((10, 1), value))
    assert (normalizer.mean.item(), normalizer.variance.item()) == (4, 16)


def test_normalizer_matches_numpy():
    values, normalizer = np.random.default_rng(0).normal(5, 3, (100, 4)), Normalizer(4)
    for part in np.split(values, [7, 60]):
        normalizer.update(torch.tensor(part, dtype=torch.float32))
    np.testing.assert_allclose((normalizer.mean, normalizer.variance), (values.mean(0), values.var(0)), rtol=1e-5)


def test_ignored_inputs_reach_no_network_after_loading(tmp_path):
    envs = make_vec_env("maniploco/WholeBodyTracking-v1", 2, engine="mujoco", privileged=True)
    UnifiedPPO("MlpPolicy", envs, ignored_inputs=["odometry"], n_steps=4).learn(8).save(tmp_path / "model")
    model, observation = UnifiedPPO.load(tmp_path / "model"), envs.reset()

    def predict_with_offset(column):
        changed = {key: values.copy() for key, values in observation.items()}
        changed["state"][:, column] += 1
        changed["history"][:, :, column] += 1
        return np.asarray(model.predict(changed, deterministic=True)[0])

    expected, odometry_column = np.asarray(model.predict(observation, deterministic=True)[0]), 2 + 3 + 3 * 18 + 4 + 6
    np.testing.assert_array_equal(predict_with_offset(odometry_column), expected)
    assert (predict_with_offset(odometry_column + 3) != expected).any()


def test_min_std_raises_only_the_noise_below_it(legged_envs_by_head):
    initial_std = {"arm": 0.01, "legs": 0.3}
    model = UnifiedPPO(
        "MlpPolicy", legged_envs_by_head, min_std=0.1, **SMALL | {"policy_kwargs": {"initial_std": initial_std}}
    )
    policy = model.learn(16).policy
    std = (policy.log_std.exp() / policy.output_gain).detach()
    np.testing.assert_allclose(std, [0.1] * 6 + [0.3] * 12, rtol=0.05)
