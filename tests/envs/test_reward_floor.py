"""The reward floor ensures that early termination never increases the return."""

import numpy as np
import pytest
from helpers import LEGGED, LEGGED_V1

import maniploco_envs
from maniploco_envs.registry import get_flat_id


def collect_steps(make, env_id, **options):
    """Return `reward`, `terminated` and `info` of 60 steps under SB3's default exploration noise."""
    envs, generator = make(get_flat_id(env_id), 8, engine="mujoco", **options), np.random.default_rng(0)
    envs.reset(seed=0)
    steps = [envs.step(generator.normal(size=envs.action_space.shape)) for _ in range(60)]
    is_step = np.array([step[4]["reward/alive"] > 0 for step in steps])  # not an autoreset
    info = {key: np.array([step[4][key] for step in steps])[is_step] for key in steps[0][4]}
    return np.array([step[1] for step in steps])[is_step], np.array([step[2] for step in steps])[is_step], info


@pytest.mark.parametrize("env_id", [LEGGED, LEGGED_V1])
def test_reward_is_positive_unless_robot_falls(make, env_id):
    reward, terminated, info = collect_steps(make, env_id)
    assert terminated.any() and (reward[~terminated] > 0).all() and (reward[terminated] < 0).all()
    terms = {key: values for key, values in info.items() if key.startswith("reward/")}
    np.testing.assert_allclose(sum(terms.values()), reward, atol=1e-9)
    raw = reward - info["reward/floor"] - info["reward/fall"]
    expected = np.where(raw < 0.5, 0.25 / (1 - raw), raw) + info["reward/fall"]
    assert raw.min() < -5 and reward == pytest.approx(expected)


@pytest.mark.parametrize("task", [name for name in maniploco_envs.TASKS if name.startswith("legged-")])
def test_job_step_costs_never_exceed_alive_reward(make, task):
    reward, _, info = collect_steps(make, maniploco_envs.TASKS[task].id)
    outcomes = sum(info[f"reward/{name}"] for name in ("reach", "progress", "approach", "success", "failure", "fall"))
    assert (reward - outcomes > 0).all() and (reward - outcomes <= 0.002).all()


def test_floor_excludes_user_terms_and_can_be_disabled(make, monkeypatch):
    maniploco_envs.register_reward_term("wholebody", "constant", "locomotion", lambda s: 1.0)
    reward, _, info = collect_steps(make, LEGGED_V1)
    assert collect_steps(make, LEGGED_V1, reward_weights={"constant": -9})[0] == pytest.approx(reward - 9)
    assert collect_steps(make, LEGGED_V1, reward_weights={"floor": 0})[0] == pytest.approx(
        reward - info["reward/floor"]
    )
