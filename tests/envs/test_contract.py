"""Invariants of every task on every engine. Most are regression tests for bugs found in similar projects."""

import copy
import gc
import os
import signal

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import (
    actions,
    compute_baseline_action,
    enable_hints,
    fields,
    get_engine_pose,
    is_equal,
    row,
    sample_saturated_action,
)
from scipy.spatial.transform import Rotation
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import maniploco_envs
from maniploco_envs.core.spaces import flatten
from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.physics.pybullet.workers import WorkerError

REPRESENTATIVE_TASKS = pytest.mark.parametrize(
    "task", ["wholebody", "husky", "legged-pick"]
)  # one job represents all five


@pytest.fixture(params=list(maniploco_envs.TASKS))
def task(request):
    return request.param


def run_episode(env, seed, steps=30):
    return [env.reset(seed=seed), *(env.step(action) for action in actions(env.action_space, steps))]


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.filterwarnings("error")
def test_gymnasium_checker_passes(make_task, flat):
    env = make_task(flat=flat, render_mode="rgb_array").unwrapped
    check_env(env, skip_render_check=True)  # that check would open a window


@pytest.mark.filterwarnings("error")
def test_sb3_checker_passes(make_task):
    check_sb3_env(make_task(flat=True).unwrapped)


@pytest.mark.parametrize("previous_policy", ["saturated", "baseline"])
def test_episode_is_independent_of_previous_episode(make_task, task, previous_policy):
    options = {"privileged": True, "history": 3} | (enable_hints(task) if previous_policy == "baseline" else {})
    reused_env, generator = make_task(**options), np.random.default_rng(0)
    observation, _ = reused_env.reset(seed=1)
    for _ in range(150):
        action = (
            compute_baseline_action(observation)
            if previous_policy == "baseline"
            else sample_saturated_action(reused_env.action_space, generator)
        )
        observation, _, terminated, _, _ = reused_env.step(action)
        if terminated:
            break
    assert is_equal(run_episode(reused_env, 7), run_episode(make_task(**options), 7))


def test_seeds_differ_and_an_unseeded_reset_continues(make_task):
    env = make_task()
    first, second, other = env.reset(seed=2**64 - 1)[0], env.reset()[0], env.reset(seed=1)[0]
    assert not is_equal(first, second) and not is_equal(first, other)
    env.reset(seed=2**64 - 1)
    assert is_equal(env.reset()[0], second)


def test_first_observation_describes_the_new_pose(make_task, task):
    env = make_task(**{"terrain": "flat"} if task == "wholebody-terrain" else {})
    run_episode(env, 0)
    observation, _ = env.reset(seed=1)
    batch, observed = env.unwrapped.batch, fields(env, observation)
    state, chain = batch.buffers.state[0], batch.task.robot_params["arm"][0]
    last = [link.name for link in batch.task.scene.robot.links if link.joint][5]
    pos, quat = get_engine_pose(batch, last)
    hand_w = pos + Rotation.from_quat(quat, scalar_first=True).apply(chain["pos"][6])
    hand_b = Rotation.from_quat(state["base_quat"], scalar_first=True).inv().apply(hand_w - state["base_pos"])
    if "gripper_in_base" in observed.dtype.names:
        np.testing.assert_allclose(observed["gripper_in_base"], hand_b, atol=1e-5)
    else:  # the goal starts on the hand
        np.testing.assert_allclose(
            observed["goal_pos"], hand_b + np.array([-0.03, 0, state["base_pos"][2] - 0.44]), atol=1e-5
        )


@pytest.mark.parametrize("num_workers", [1, 2])
@REPRESENTATIVE_TASKS
def test_vector_env_row_matches_single_env(make_task, num_workers):
    vector_env, single_env = make_task(3, num_workers=num_workers, history=2), make_task(history=2)
    assert is_equal(row(vector_env.reset(seed=10)[0], 2), single_env.reset(seed=12)[0])
    for action in actions(vector_env.action_space, 8):
        observations, rewards, *_, infos = vector_env.step(action)
        observation, reward, *_, info = single_env.step(row(action, 2))
        assert is_equal(row(observations, 2), observation)
        assert rewards[2] == reward
        assert {key: infos[key][2] for key in info} == info


def test_resetting_one_env_does_not_affect_others(make_task):
    reference_env, disturbed = (make_task(3, autoreset_mode="Disabled") for _ in range(2))
    reference_env.reset(seed=0), disturbed.reset(seed=0)
    for action in actions(reference_env.action_space, 6):
        disturbed.reset(options={"reset_mask": np.array([False, True, False])})
        (a, reward_a, *_), (b, reward_b, *_) = reference_env.step(action), disturbed.step(action)
        assert is_equal(row(a, [0, 2]), row(b, [0, 2])) and is_equal(reward_a[[0, 2]], reward_b[[0, 2]])
        assert not is_equal(row(a, 1), row(b, 1))


@pytest.mark.parametrize("num_envs", [None, 2])
def test_outputs_do_not_alias_internal_buffers(make_task, num_envs):
    env, mutated_env = make_task(num_envs, history=2), make_task(num_envs, history=2)
    retained = run_episode(env, 0, 4)
    snapshot, outputs = copy.deepcopy(retained), [mutated_env.reset(seed=0)]
    run_episode(env, 1, 4)
    assert is_equal(retained, snapshot)
    for expected, action in zip(snapshot[1:], actions(env.action_space, 4), strict=True):
        for part in outputs[-1]:
            for value in part.values() if isinstance(part, dict) else [part]:
                if isinstance(value, np.ndarray):
                    value[...] = 1
        outputs.append(mutated_env.step(action))
        assert is_equal(outputs[-1], expected)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@REPRESENTATIVE_TASKS
def test_autoreset_keeps_the_last_observation_and_starts_the_next_episode(make_task, mode):
    vector_env, single_env = make_task(2, autoreset_mode=mode, max_episode_steps=3), make_task(max_episode_steps=3)
    vector_env.reset(seed=4), single_env.reset(seed=5)
    for action in actions(vector_env.action_space, 3):
        observations, _, _, truncated, infos = vector_env.step(action)
        last, _, _, timed_out, info = single_env.step(row(action, 1))
    assert timed_out and truncated.all()
    if mode == "SameStep":
        assert is_equal(infos["final_obs"][1], last)
        assert {key: infos["final_info"][key][1] for key in info} == info
    else:
        assert is_equal(row(observations, 1), last)
    if mode == "NextStep":
        observations, rewards, terminated, truncated, _ = vector_env.step(action)
        assert not (rewards.any() or terminated.any() or truncated.any())
    if mode == "Disabled":
        with pytest.raises(gym.error.ResetNeeded):
            vector_env.step(action)
        observations, _ = vector_env.reset(options={"reset_mask": truncated})
    assert is_equal(row(observations, 1), single_env.reset()[0])
    (observations, rewards, *_), (observation, reward, *_) = vector_env.step(action), single_env.step(row(action, 1))
    assert is_equal(row(observations, 1), observation) and rewards[1] == reward


def test_observations_stay_in_their_space(make_task):
    env, generator = make_task(4, privileged=True, history=2, max_episode_steps=150), np.random.default_rng(0)
    env.reset(seed=0)
    episode_count = 0
    for step in range(160):
        if step % 5 == 0:
            action = sample_saturated_action(env.action_space, generator)
        observations, rewards, terminated, truncated, info = env.step(action)
        assert observations in env.observation_space
        assert all(values.dtype == np.float32 for values in observations.values())
        np.testing.assert_allclose(rewards, info["reward_manipulation"] + info["reward_locomotion"])
        np.testing.assert_allclose(rewards, sum(v for k, v in info.items() if k.startswith("reward/")), atol=1e-9)
        assert not info["diverged"].any()
        episode_count += (terminated | truncated).sum()
    assert episode_count


def test_actions_are_clipped(make_task):
    in_range_env, out_of_range_env = make_task(flat=True), make_task(flat=True)
    in_range_env.reset(seed=0), out_of_range_env.reset(seed=0)
    ones = np.ones(in_range_env.action_space.shape)
    assert is_equal(in_range_env.step(ones), out_of_range_env.step(ones * np.inf))


def test_flat_variant_matches_flatten_wrappers(make_task):
    flat_env = make_task(flat=True)
    wrapped = maniploco_envs.FlatObservation(maniploco_envs.FlatAction(make_task(history=0)))
    assert (flat_env.observation_space, flat_env.action_space) == (wrapped.observation_space, wrapped.action_space)
    assert is_equal(run_episode(flat_env, 0, 5), run_episode(wrapped, 0, 5))
    short = {"autoreset_mode": "SameStep", "max_episode_steps": 2, "num_workers": 1}
    vector_env = maniploco_envs.FlatVectorObservation(maniploco_envs.FlatVectorAction(make_task(2, history=0, **short)))
    assert is_equal(run_episode(make_task(2, flat=True, **short), 0, 3), run_episode(vector_env, 0, 3))


def test_keys_are_sorted_and_privileged_is_off_by_default(make_task):
    env, full = make_task(), make_task(privileged=True)
    observation, privileged = env.reset(seed=0)[0], full.reset(seed=0)[0]
    for keys in (env.action_space, observation, privileged):
        assert list(keys) == sorted(keys)
    assert privileged.pop("privileged").any()
    assert is_equal(observation, privileged)
    assert is_equal(flatten(observation), gym.spaces.flatten(env.observation_space, observation))


def test_history_holds_the_last_readings(make_task):
    env = make_task(history=3)
    observed = [output[0] for output in run_episode(env, 0, 3)]
    width = observed[0]["history"].shape[1]
    assert is_equal(observed[0]["history"], np.stack([observed[0]["state"][:width]] * 3))
    assert is_equal(observed[3]["history"], np.stack([observation["state"][:width] for observation in observed[1:]]))


def test_invalid_action_raises_and_does_not_change_state(make_task):
    env, reference = make_task().unwrapped, make_task().unwrapped
    (valid_action,) = actions(env.action_space, 1)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(valid_action)
    env.reset(seed=0), reference.reset(seed=0)
    for invalid_action, message in (
        (valid_action | {"arm": valid_action["arm"] * np.nan}, "'arm' holds NaN"),
        (valid_action | {"arm": valid_action["arm"][:-1]}, "'arm' must have the shape"),
        (valid_action | {"arm": ["a"] * len(valid_action["arm"])}, "'arm' must hold numbers"),
        ({key: value for key, value in valid_action.items() if key != "arm"}, "must have the keys.*arm"),
        (valid_action["arm"], "must be a dict"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(invalid_action)
    assert is_equal(env.step(valid_action), reference.step(valid_action))
    env.close()
    with pytest.raises(gym.error.ClosedEnvironmentError):
        env.step(valid_action)


def test_diverged_env_terminates_without_affecting_others(make_task, task, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, reference_env = (make_task(2, num_workers=1, **enable_hints(task)) for _ in range(2))
    observation, _ = env.reset(seed=0)
    reference_env.reset(seed=0)
    if engine == "mujoco":
        env.batch.physics.batch.qvel[1] = np.nan
    else:
        pb.resetBasePositionAndOrientation(0, [1e9] * 3, [0, 0, 0, 1], env.batch.physics.clients[1])
    observations, rewards, terminated, _, info = env.step(compute_baseline_action(observation))
    assert info["diverged"].tolist() == terminated.tolist() == [False, True]
    assert observations in env.observation_space
    assert all(np.isfinite(values).all() for values in (rewards, *info.values()))
    assert is_equal(row(observations, 0), row(reference_env.step(compute_baseline_action(observation))[0], 0))
    assert not env.step(compute_baseline_action(observation))[4]["diverged"].any()
    assert not list(tmp_path.iterdir())  # no log file


@REPRESENTATIVE_TASKS
def test_resets_and_recreation_do_not_leak_memory(make_task, task, engine):
    def get_resident_megabytes():
        gc.collect()
        return psutil.Process().memory_info().rss / 1e6

    def reset_and_recreate(resets, makes):
        for _ in range(resets):
            env.reset()
        for _ in range(makes):
            with gym.make(maniploco_envs.TASKS[task].id, engine=engine) as temporary_env:
                temporary_env.reset()

    env = make_task()
    reset_and_recreate(100, 3)
    before = get_resident_megabytes()
    reset_and_recreate(1000, 10)
    assert get_resident_megabytes() - before < 8


def test_envs_are_independent(make_task):
    first, second = make_task(), make_task()
    third = copy.deepcopy(first)
    expected = run_episode(first, 3, 6)
    outputs = [second.reset(seed=3)]
    first.reset(seed=9), third.reset(seed=8)
    for step, action in enumerate(actions(second.action_space, 6)):
        if step < 3:
            first.step(action), third.step(action)
        else:
            first.close(), third.close()
        outputs.append(second.step(action))
    assert is_equal(outputs, expected)


def test_frames_show_the_robot_moving(make_task, task):
    env = make_task(render_mode="rgb_array", **enable_hints(task))
    observation, _ = env.reset(seed=0)
    assert env.unwrapped.display._renderer is None
    first = env.render()
    for _ in range(10):
        observation, *_ = env.step(compute_baseline_action(observation))
    assert first.shape == (360, 480, 3) and first.dtype == np.uint8
    assert (first[120:280, 120:360].max(-1) < 60).mean() > 0.02  # both robots have black parts
    assert (first != env.render()).mean() > 0.02


@REPRESENTATIVE_TASKS
def test_killed_worker_raises_and_close_stops_other_workers(make, task):
    env = make(maniploco_envs.TASKS[task].id, 3, num_workers=3)
    env.reset(seed=0)
    killed_pid, other = (process.pid for process in env.batch.physics.processes)
    os.kill(killed_pid, signal.SIGKILL)
    with pytest.raises(WorkerError, match=str(killed_pid)):
        env.step(env.action_space.sample())
    env.close()
    assert not psutil.pid_exists(killed_pid) and not psutil.pid_exists(other)


def test_workers_exit_with_status_zero_on_close(make):
    env = make(maniploco_envs.TASKS["wholebody"].id, 2, num_workers=2)
    env.reset(seed=0)
    env.close()
    assert [process.returncode for process in env.batch.physics.processes] == [0]
