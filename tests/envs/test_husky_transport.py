"""HuskyTransport matches its definition in docs/husky-transport.md."""

import numpy as np
import pytest
from helpers import fields
from scipy.spatial.transform import Rotation

from maniploco_envs.tasks.husky_transport.events import OBJECT_NAMES
from maniploco_envs.tasks.husky_transport.scripted import scripted_action

TRANSPORT = "maniploco/HuskyTransport-v0"
DESK, OBJECT, SECOND_DESK, FIRST_OTHER = range(4)
DESK_HEIGHT = 0.15


def transform_to_frame(pose, points):
    return Rotation.from_quat(pose[..., 3:], scalar_first=True).inv().apply(points - pose[..., :3])


def get_tilted_quat(degrees):
    return Rotation.from_euler("x", degrees, degrees=True).as_quat(scalar_first=True)


def update_outcome(batch, step_count):
    """Score the stored state `step_count` times, with no physics."""
    for _ in range(step_count):
        batch.task.update_state(batch.buffers)
    return bool(batch.task.signals.is_success[0]), bool(batch.task.signals.failed[0])


def test_layout_stays_within_its_stated_ranges(make):
    envs = make(TRANSPORT, 100, engine="mujoco")
    observation, _ = envs.reset(seed=0)
    poses, variants = envs.batch.buffers.state["prop_pose"], envs.batch.buffers.setup["prop_variant"]
    objects = [OBJECT, *range(FIRST_OTHER, poses.shape[1])]
    is_on_desk = np.array(
        [
            (np.abs(transform_to_frame(poses[:, DESK], poses[:, each, :3])[:, :2]) < (0.15, 0.5)).all(1)
            for each in objects
        ]
    )
    assert set(is_on_desk.sum(0)) == {3, 4, 5} and is_on_desk[0].all()
    assert all(len(set(each)) == 5 for each in variants[:, objects])
    observed = fields(envs, observation, "transport")
    assert ((observed["others"].reshape(100, 4, 4)[..., 3] > 0) == is_on_desk[1:].T).all()
    distances = np.linalg.norm(poses[:, DESK, :3] - poses[:, SECOND_DESK, :3], axis=1)
    assert 2 <= distances.min() < 2.1 and 2.9 < distances.max() <= 3
    marks, state = envs.batch.task.signals.mark_pos, envs.batch.buffers.state
    assert (np.abs(transform_to_frame(poses[:, SECOND_DESK], marks)[:, :2]) < (0.1, 0.25)).all()
    base_pose = np.hstack([state["base_pos"], state["base_quat"]])
    np.testing.assert_allclose(observed["mark_in_base"], transform_to_frame(base_pose, marks), atol=1e-5)


@pytest.mark.parametrize("name", ["cube", "bottle"])
def test_observation_names_the_object(make, name):
    env = make(TRANSPORT, engine="mujoco", object=name)
    observed = fields(env, env.reset(seed=0)[0], "transport")
    assert observed["object_name"].tolist() == [each == name for each in OBJECT_NAMES]
    centre_height = env.unwrapped.batch.buffers.state["prop_pose"][0, OBJECT, 2]
    assert observed["object_height"] == pytest.approx(2 * (centre_height - DESK_HEIGHT), abs=0.003)


def test_object_that_cannot_stand_upright_is_refused(make):
    with pytest.raises(ValueError, match="unknown object 'ball'"):
        make(TRANSPORT, object="ball")


@pytest.mark.parametrize(
    ("offset", "tilt", "finger_force", "step_count", "expected"),
    [
        ((0.049, 0, 0), 9, 0, 7, True),
        ((0.051, 0, 0), 0, 0, 7, False),
        ((0, 0, 0.02), 0, 0, 7, False),
        ((0, 0, 0), 11, 0, 7, False),
        ((0, 0, 0), 180, 0, 7, False),
        ((0, 0, 0), 0, 1, 7, False),
        ((0, 0, 0), 0, 0, 6, False),  # the first of these steps sees the object move
    ],
)
def test_success_condition(make, offset, tilt, finger_force, step_count, expected):
    envs = make(TRANSPORT, 1, engine="mujoco")
    envs.reset(seed=0)
    state = envs.batch.buffers.state[0]
    state["prop_pose"][OBJECT] = (*envs.batch.task.signals.mark_pos[0] + offset, *get_tilted_quat(tilt))
    state["peak_contact_force"][0] = finger_force
    assert update_outcome(envs.batch, step_count) == (expected, False)


@pytest.mark.parametrize(("tilt", "drop", "expected"), [(40, 0, False), (50, 0, True), (0, DESK_HEIGHT, True)])
def test_toppling_another_object_fails(make, tilt, drop, expected):
    envs = make(TRANSPORT, 1, engine="mujoco")
    envs.reset(seed=0)
    pose = envs.batch.buffers.state["prop_pose"][0, FIRST_OTHER + 1]
    pose[2], pose[3:] = pose[2] - drop, get_tilted_quat(tilt)
    assert update_outcome(envs.batch, 1) == (False, expected)


def run_first_episodes(envs, policy):
    """Return each environment's first episode's last `info`, and its return."""
    observation, is_running = envs.reset(seed=0)[0], np.ones(envs.num_envs, bool)
    last_info, returns = {}, np.zeros(envs.num_envs)
    while is_running.any():
        observation, reward, terminated, truncated, info = envs.step(policy(observation))
        returns += reward * is_running
        last_info = {key: np.where(is_running, info[key], last_info.get(key, 0)) for key in envs.batch.task.metrics}
        is_running &= ~(terminated | truncated)
    return last_info, returns


def test_script_transports_objects(make, engine):
    info, _ = run_first_episodes(make(TRANSPORT, 6, engine=engine), scripted_action)
    assert info["is_success"].sum() >= 5 and (info["mark_distance"][info["is_success"] > 0] < 0.05).all()


def test_holding_the_object_on_the_mark_is_no_success_and_returns_less(make):
    def hold(observation):
        action = scripted_action(observation)
        return action | {"gripper": action["gripper"] | (envs.batch.task.signals.has_picked > 0)}

    envs = make(TRANSPORT, 4, engine="mujoco", max_episode_steps=170)
    (info, returns), (_, scripted_returns) = run_first_episodes(envs, hold), run_first_episodes(envs, scripted_action)
    assert not info["is_success"].any() and np.median(info["mark_distance"]) < 0.05
    assert np.median(returns) < np.median(scripted_returns) - 10


def test_arm_topples_an_object_in_its_path(make, engine):
    """With the open hand lowered, the base turns toward the middle of the desk."""

    def sweep(observation):
        state, transport = fields(envs, observation), fields(envs, observation, "transport")
        action = scripted_action(observation)
        has_arrived[:] |= np.linalg.norm(state["object_in_gripper"], axis=1) < 0.06
        side = np.sign(transport["desks"][:, 1] - state["object_in_base"][:, 1])
        action["base"][has_arrived] = np.stack([0 * side, 0.6 * side], axis=1)[has_arrived]
        action["arm"][has_arrived] = action["gripper"][:] = 0
        return action

    envs, has_arrived = make(TRANSPORT, 6, engine=engine, max_episode_steps=80, object="bottle"), np.zeros(6, bool)
    assert run_first_episodes(envs, sweep)[0]["other_toppled"].any()
