"""An invalid keyword makes `make` raise an error that names it, and users can extend a task from outside."""

import dataclasses
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import GO1, HUSKY, LEGGED
from hypothesis import given
from hypothesis import strategies as st

import maniploco_envs
from maniploco_envs import validation
from maniploco_envs.robots import catalog
from maniploco_envs.tasks.husky.options import HuskyOptions
from maniploco_envs.tasks.wholebody.task import WholeBodyOptions

leaves = (
    st.none() | st.booleans() | st.floats() | st.integers(-(10**400), 10**400) | st.sampled_from(["", "test", "cube"])
)
keys = st.sampled_from(["vx", "preset", "stand", "payload", "arm_kp", "x"])
json_values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=4
)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        (LEGGED, {"terain": "rough"}, "unknown keyword 'terain' .did you mean 'terrain'.*engine"),
        (LEGGED, {"engine": "bullet"}, "unknown engine 'bullet'.*mujoco, pybullet"),
        (LEGGED, {"commands": "hard"}, "unknown commands 'hard'.*test, train"),
        (LEGGED, {"commands": {"vx": [1, 0]}}, "vx has a reversed range"),
        (LEGGED, {"commands": {"vz": [0, 1]}}, "unknown commands key 'vz'"),
        (LEGGED, {"commands": {"l": 0.1, "p": -1}}, "no goal"),
        (LEGGED, {"dynamics": {"payload": -1}}, "payload must be between"),
        (LEGGED, {"pushes": float("nan")}, "pushes must be a finite number"),
        (LEGGED, {"gains": {"arm_kp": [1, 2]}}, "arm_kp must be one number or 6"),
        (LEGGED, {"reward_weights": {"alife": 1}}, "unknown reward term 'alife' .did you mean 'alive'"),
        (LEGGED, {"history": -1}, "history must be between"),
        (LEGGED, {"privileged": "yes"}, "privileged must be true or false"),
        (HUSKY, {"object": "apple"}, "unknown object 'apple'.*cube"),
        (HUSKY, {"desk_height": 15}, "desk_height must be between"),
    ],
)
@pytest.mark.parametrize("num_envs", [None, 2])
def test_invalid_keywords_raise_value_error(make, env_id, kwargs, message, num_envs):
    with pytest.raises(ValueError, match=message):
        make(env_id, num_envs, **kwargs)


def test_invalid_vector_keywords_raise_value_error(make):
    with pytest.raises(ValueError, match=r"autoreset_mode 'Never'.*SameStep"):
        make(LEGGED, 2, autoreset_mode="Never")
    with pytest.raises(ValueError, match="num_workers must be between"):
        make(LEGGED, 2, num_workers=0)
    with pytest.raises(MemoryError, match=r"1,000,000 pybullet environments need about [\d,.]+ GB"):
        make(LEGGED, 1_000_000)


@given(st.sampled_from(validation.get_field_names(WholeBodyOptions)), json_values)
def test_any_legged_value_is_accepted_or_raises_value_error(name, value):
    try:
        task_options = WholeBodyOptions(**{name: value})
        ranges, robot = task_options.build_ranges()[0], task_options.build_robot(GO1)
    except ValueError:
        return
    assert (
        all(np.isfinite(ranges[key]).all() for key in ranges.dtype.names) and (robot.get_joint_values("kp") > 0).all()
    )


@given(st.sampled_from(validation.get_field_names(HuskyOptions)), json_values)
def test_any_husky_value_is_accepted_or_raises_value_error(name, value):
    try:
        choices = HuskyOptions(**{name: value}).build_choices()[0]
    except ValueError:
        return
    assert choices["count"] > 0 and 0 < choices["desk_height"][0] <= choices["desk_height"][1]


def test_spec_round_trips_through_json(make_task):
    spec = make_task(history=2).spec
    assert gym.envs.registration.EnvSpec.from_json(spec.to_json()).kwargs == json.loads(json.dumps(spec.kwargs))


def test_registered_reward_term_and_weight_override_apply(make, monkeypatch):
    maniploco_envs.register_reward_term("wholebody", "tall", "locomotion", lambda s: s.height)
    plain, changed = make(LEGGED), make(LEGGED, reward_weights={"tall": 2, "alive": 0})
    infos = []
    for env in (plain, changed):
        env.reset(seed=0)
        infos.append(env.step({"arm": np.zeros(6), "legs": np.zeros(12)})[-1])
    height = changed.unwrapped.batch.buffers.state["base_pos"][0, 2]
    assert "reward/tall" not in infos[0] and "reward/alive" not in infos[1]
    assert infos[1]["reward_locomotion"] == pytest.approx(
        infos[0]["reward_locomotion"] - infos[0]["reward/alive"] + 2 * height
    )


def test_registered_robot_is_simulated(make, engine, monkeypatch):
    monkeypatch.setitem(catalog.ROBOTS, "stilts", None)  # so that it is removed afterwards
    legs = tuple((*leg[:3], dataclasses.replace(leg[3], pos=(0.0, 0.0, -0.3))) for leg in GO1.legs)
    maniploco_envs.register_robot("stilts", dataclasses.replace(GO1, legs=legs))
    env = make(LEGGED, engine=engine, robot="stilts")
    env.reset(seed=0)
    assert env.unwrapped.batch.buffers.state["base_pos"][0, 2] > 0.37


def test_environments_need_neither_torch_nor_the_other_engine():
    script = (
        "import sys, gymnasium as gym, maniploco_envs\n"
        f"gym.make('{LEGGED}', engine='mujoco').reset()\n"
        "print(*{'torch', 'pybullet', 'stable_baselines3'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
