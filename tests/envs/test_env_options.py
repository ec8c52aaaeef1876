"""Reward terms, registrations, reset options and sensor faults: each works as stated, or is refused by name."""

import numpy as np
import pytest
from helpers import HUSKY, LEGGED_V1, fields

import maniploco_envs
from maniploco_agents import make_vec_env
from maniploco_envs.perception.estimator import SHIPPED, register_estimator
from maniploco_envs.robots.go1 import GO1_WIDOWX


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("wholebody", "alive"),
        ("wholebody", "hand_pose"),
        ("wholebody", "floor"),
        ("husky", "grasp"),
        ("legged-pick", "reach"),
    ],
)
def test_built_in_reward_name_is_refused(task, name):
    with pytest.raises(ValueError, match=f"already has the reward term '{name}'"):
        maniploco_envs.register_reward_term(task, name, "locomotion", lambda s: 1.0)


def test_built_in_robot_and_estimator_cannot_be_replaced():
    with pytest.raises(ValueError, match="built-in robot"):
        maniploco_envs.register_robot("go1", GO1_WIDOWX)
    with pytest.raises(ValueError, match="built-in estimator"):
        register_estimator(SHIPPED, object)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda s: s.height * [1, np.nan, 1], "'mine' is not finite in environment 1"),
        (lambda s: np.inf, "'mine' is not finite"),
        (lambda s: s.hand_pos, r"'mine' must return .* returned \(3, 3\)"),
        (lambda s: None, "'mine' must return .* returned None"),
    ],
)
def test_invalid_reward_value_names_its_term(make, monkeypatch, term, message):
    maniploco_envs.register_reward_term("wholebody", "mine", "locomotion", term)
    envs = make(LEGGED_V1, 3, engine="mujoco", reward_weights={"mine": 1})
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        envs.step(envs.action_space.sample())


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (None, {"goal": 1}, "unknown reset option 'goal'"),
        (2, {"reset_masks": [True, False]}, "did you mean 'reset_mask'"),
        (2, {"reset_mask": [0, 1]}, "one boolean for each environment"),
    ],
)
def test_invalid_reset_option_is_refused(make, count, options, message):
    with pytest.raises(ValueError, match=message):
        make(HUSKY, count, engine="mujoco").reset(options=options)


def test_sb3_adapter_passes_options_and_fills_reset_infos(make):
    envs = make_vec_env(HUSKY, 2, seed=5, engine="mujoco", max_episode_steps=1)
    single = make(HUSKY, engine="mujoco")
    envs.reset()
    assert envs.reset_infos[1] == single.reset(seed=6)[1]
    envs.step(np.zeros((2, 6)))
    assert envs.reset_infos[1] == single.reset()[1]
    envs.set_options({"goal": 1})
    with pytest.raises(ValueError, match="unknown reset option 'goal'"):
        envs.reset()
    envs.reset()  # as in SB3, options apply to one reset


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize(("limit", "steps_left"), [(None, 149), (40, 39), (400, 399), (-1, 150)])
def test_husky_failure_cost_follows_the_time_limit(make, count, limit, steps_left):
    env = make(HUSKY, count, engine="mujoco", **({"max_episode_steps": limit} if limit else {}))
    env.reset(seed=0)
    assert not np.any(env.step(env.action_space.sample())[3])
    assert set(env.unwrapped.batch.task.signals.steps_left) == {steps_left}


@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_contact_faults_corrupt_that_fraction_of_episodes(make, fraction):
    envs = make(LEGGED_V1, 200, engine="mujoco", contact_faults=fraction)
    envs.reset(seed=0)
    action, sensed, true = {"arm": np.zeros((200, 6)), "legs": np.zeros((200, 12))}, [], []
    for _ in range(30):
        sensed.append(fields(envs, envs.step(action)[0])["foot_contact"] > 0)
        true.append(envs.batch.buffers.state["contact_force"][:, :4] > 1)
    sensed, true = np.array(sensed), np.array(true)
    is_wrong = (sensed != true).any(0)
    assert 0.75 * fraction <= is_wrong.any(1).mean() <= 1.1 * fraction  # a foot that stands may be stuck at 1 unseen
    if fraction == 1:
        is_delayed = np.any([(sensed[delay:] == true[:-delay]).all(0) for delay in range(1, 6)], axis=0)
        is_flickering = np.abs(np.diff(sensed, axis=0)).sum(0) > 8
        for has_fault in (~sensed.any(0), sensed.all(0), is_delayed & ~sensed.all(0), is_flickering):
            assert (has_fault & is_wrong).mean() > 0.05
