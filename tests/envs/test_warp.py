"""The engine "warp", on Warp's CPU device, against MuJoCo."""

from types import MappingProxyType, SimpleNamespace

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from helpers import HUSKY, LEGGED_V1, TERRAIN, actions
from numba import cuda

import maniploco_agents
from maniploco_envs import FlatVectorAction
from maniploco_envs.adapters.vector import TaskVectorEnv
from maniploco_envs.core.rewards import RewardTerm
from maniploco_envs.core.task import STEP_METHODS, is_declared
from maniploco_envs.core.terms import ObservationTerm
from maniploco_envs.physics.warp.cuda import build_thread_function, mark_aligned
from maniploco_envs.physics.warp.engine import WarpPhysics
from maniploco_envs.physics.warp.launcher import DeviceLauncher
from maniploco_envs.tasks.wholebody.task import WholeBodyTracking

STAGED_CASES = [
    ("maniploco/HuskyTransport-v0", {}),
    ("maniploco/LeggedPick-v1", {"clutter": True}),
    ("maniploco/LeggedPress-v1", {}),
    ("maniploco/LeggedThrow-v1", {}),
    ("maniploco/LeggedWipe-v1", {"terrain": "slope"}),
]
WARP = {"engine": "warp", "device": "cpu"}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def assert_close(actual, expected, tolerance=0.02):
    """Compare the entries of `expected`, which may be nested. MuJoCo has `final_obs` only when an episode ends."""
    if isinstance(expected, dict | tuple):
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(actual[key], expected[key], tolerance)
    else:
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def sample_actions(envs, count):
    for action in actions(envs.action_space, count):
        yield {key: torch.tensor(values if key == "gripper" else 0.3 * values) for key, values in action.items()}


@pytest.mark.parametrize(
    ("env_id", "mode", "keywords"),
    [
        (LEGGED_V1, "SameStep", {"controller": "observe", "sensor_noise": 1}),
        (TERRAIN, "NextStep", {"terrain": ["slope", "stairs"], "height_scan": True}),
        (HUSKY, "SameStep", {}),
        ("maniploco/LeggedPlace-v1", "NextStep", {}),
    ],
)
def test_trajectory_matches_mujoco_across_resets(make, env_id, mode, keywords):
    keywords = keywords | {"max_episode_steps": 4, "autoreset_mode": mode, "privileged": True}
    expected_envs = make(env_id, 4, engine="mujoco", tensors=True, **keywords)
    envs = make(env_id, 4, **WARP, **keywords)
    assert envs.unwrapped.can_step_on_device
    assert_close(envs.reset(seed=0), expected_envs.reset(seed=0))
    for step, action in enumerate(sample_actions(envs, 10)):
        assert_close(envs.step(action), expected_envs.step(action))
        if step == 5:  # work on the host, between steps on the device
            assert_close(envs.unwrapped.robot_state["base_pos"], expected_envs.unwrapped.robot_state["base_pos"])
            for each in (envs, expected_envs):
                each.reset(options={"reset_mask": torch.tensor([True, False, False, True])})
                each.unwrapped.update_options(reward_weights={"arm_action_change": -1})


@pytest.fixture
def drifting_physics(monkeypatch):
    """Replace the physics, which takes many seconds to compile for each model, with a drift and a contact force."""

    def queue_physics(self):
        self.data.qpos.numpy()[:, 7:] += 0.003
        self._sensor_data.fill_(2.0)

    monkeypatch.setattr(WarpPhysics, "queue_physics", queue_physics)


@pytest.mark.parametrize(("env_id", "keywords"), STAGED_CASES)
def test_staged_task_steps_on_the_device_as_on_the_host(make, drifting_physics, env_id, keywords):
    expected_envs, envs = (
        make(env_id, 3, max_episode_steps=3, autoreset_mode="SameStep", **WARP, **keywords) for _ in range(2)
    )
    expected_envs.unwrapped._has_device_steps = False
    assert envs.unwrapped.can_step_on_device
    for each in (envs, expected_envs):
        each.reset(seed=0)
    for action in sample_actions(envs, 8):
        assert_close(envs.step(action), expected_envs.step(action), 1e-5)


def view_aligned(args):
    return tuple(each.view(mark_aligned(each.dtype)) if isinstance(each, np.ndarray) else each for each in args)


def test_every_kernel_compiles_for_cuda(make, drifting_physics, monkeypatch):
    signatures, launch = {}, DeviceLauncher.launch

    def record_launch(self, kernel, *args):
        signatures[kernel] = (
            numba.boolean[::1],
            numba.int64[::1],
            numba.typeof(view_aligned(self._convert(args[:-1]))),
        )
        launch(self, kernel, *args)

    monkeypatch.setattr(DeviceLauncher, "launch", record_launch)
    every_feature = {"terrain": "stairs", "height_scan": True, "controller": "observe", "goal_frame": "world"}
    for env_id, keywords in [*STAGED_CASES, (HUSKY, {}), (TERRAIN, every_feature)]:
        envs = make(env_id, 1, **WARP, **keywords)
        envs.reset(seed=0)
        envs.step(next(sample_actions(envs, 1)))
    assert len(signatures) > 40
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    for kernel, signature in signatures.items():
        ptx, _ = cuda.compile_ptx(build_thread_function(kernel), signature, cc=(9, 0))
        assert ".entry" in ptx and "malloc" not in ptx, kernel


class TaskWithTerms(WholeBodyTracking):
    registered_observations = MappingProxyType(
        {"reach": ObservationTerm(lambda s: np.linalg.norm(s.foot_pos * np.array([1, 1, 0]), axis=2), 4, 0.3)}
    )
    registered_terminations = MappingProxyType({"leftward": lambda s: np.where(s.base_lin_vel[:, 1] > 0.02, 1, 0)})
    registered_rewards = MappingProxyType(
        {
            "speed": RewardTerm("locomotion", 1.0, lambda s: np.sum(np.clip(s.joint_vel, -1, 1) ** 2, axis=1)),
            "branch": RewardTerm("locomotion", 0.0, lambda s: 1.0 if s.height[0] > 0 else 0.0),
            "infinite": RewardTerm("locomotion", 0.0, lambda s: s.height * np.inf),
        }
    )


def test_user_terms_run_on_the_device():
    keywords = {"num_envs": 4, "observation_terms": ["reach"], "termination_terms": ["leftward"], "tensors": True}
    expected_envs, envs = (TaskVectorEnv(TaskWithTerms, **keywords, **each) for each in ({"engine": "mujoco"}, WARP))
    assert envs.can_step_on_device
    for each in (envs, expected_envs):
        each.reset(seed=0)
    ended_count = 0
    for action in sample_actions(envs, 6):
        assert_close(result := envs.step(action), expected_envs.step(action))
        ended_count += result[2].sum()
    assert 0 < ended_count < 12


@pytest.mark.parametrize(
    ("weights", "value", "message"),
    [
        ({"branch": 1}, 0.0, "'branch' cannot run on tensors.*tensors=False"),
        ({"infinite": 1}, 0.0, "'infinite' is not finite"),
        ({}, np.nan, "'legs' of environment 0 holds NaN"),
    ],
)
def test_failure_on_the_device_names_its_cause(weights, value, message):
    envs = TaskVectorEnv(TaskWithTerms, num_envs=2, reward_weights=weights, **WARP)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        envs.step({"arm": torch.zeros(2, 6), "legs": torch.full((2, 12), value)})


def test_subclass_with_host_code_leaves_the_device():
    class HostTask(WholeBodyTracking):
        def update_state(self, buffers):
            super().update_state(buffers)

    assert [is_declared(each, "runs_on_device", STEP_METHODS) for each in (TaskWithTerms, HostTask)] == [True, False]


def test_shipped_policy_scores_as_in_mujoco():
    expected, scores = (
        maniploco_agents.evaluate("wholebody", 2, 0, max_episode_steps=60, **engine)
        for engine in ({"engine": "mujoco"}, WARP)
    )
    assert scores == pytest.approx(expected, rel=0.05, abs=1e-3)


def test_vector_env_takes_and_returns_tensors(make):
    envs = make(LEGGED_V1, 2, autoreset_mode="SameStep", max_episode_steps=1, **WARP)
    envs.reset(seed=0)
    observation, reward, terminated, truncated, info = envs.step({"arm": torch.zeros(2, 6), "legs": torch.zeros(2, 12)})
    assert {each.dtype for each in (observation["state"], reward, info["power"])} == {torch.float32}
    assert truncated.dtype == terminated.dtype == torch.bool and truncated.all()
    assert not info["final_obs"]["state"][1].equal(observation["state"][1])
    restarted, _ = envs.reset(options={"reset_mask": torch.tensor([True, False])})
    assert [a.equal(b) for a, b in zip(restarted["state"], observation["state"], strict=True)] == [False, True]
    with pytest.raises(ValueError, match="tensors=False"):
        FlatVectorAction(envs)


@pytest.mark.parametrize("tensors", [False, True])
def test_diverged_env_ends_alone(make, tensors):
    envs, undisturbed = (make(LEGGED_V1, 3, tensors=tensors, **WARP) for _ in range(2))
    for each in (envs, undisturbed):
        each.reset(seed=0)
    envs.unwrapped.batch.physics.data.qvel.numpy()[1] = np.nan
    for step, action in enumerate(actions(envs.action_space, 3)):
        (observation, _, terminated, _, info), expected = envs.step(action), undisturbed.step(action)[0]
        assert terminated.tolist() == info["diverged"].tolist() == [False, step == 0, False]
        assert np.isfinite(np.asarray(observation["state"])).all()
        np.testing.assert_allclose(observation["state"][::2], expected["state"][::2], atol=1e-3)


@pytest.mark.parametrize("tensors", [False, True])
def test_full_contact_buffer_names_the_keyword(make, tensors):
    env = make(LEGGED_V1, 1, max_contacts=1, tensors=tensors, **WARP)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="full with max_contacts=1,"):
        for _ in range(10):
            env.step({"arm": np.zeros((1, 6)), "legs": np.zeros((1, 12))})


def test_run_trains_on_warp_and_continues_on_mujoco(cli, tiny):
    assert cli("train", "wholebody", "--engine", "warp", "--device", "cpu", *tiny, "--steps", 32)[0] == 0
    assert cli("train", "wholebody", "--engine", "mujoco", *tiny[2:], "--steps", 64, "--resume")[0] == 0
    assert maniploco_agents.evaluate(tiny[-1], 1, max_episode_steps=2)["episodes"] == 1


@without_gpu
def test_missing_gpu_is_explained(cli, tiny):
    with pytest.raises(ValueError, match=r"cannot use the device 'cuda'.*needs an NVIDIA GPU"):
        gym.make_vec(LEGGED_V1, 2, engine="warp")
    status, _, error = cli("train", "wholebody", "--engine", "warp", *tiny)
    assert status == 1 and "without an NVIDIA GPU, use --engine mujoco" in error


def test_cpu_engine_refuses_a_gpu():
    with pytest.raises(ValueError, match="device='cuda' needs engine='warp'"):
        gym.make(LEGGED_V1, engine="mujoco", device="cuda")
