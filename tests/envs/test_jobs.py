"""The five legged jobs: their layouts, success conditions and scripted policies."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import compute_baseline_action, fields
from scipy.spatial.transform import Rotation

import maniploco_agents
from maniploco_envs import TASKS
from maniploco_envs.commanding.scripts import SCRIPTS
from maniploco_envs.commanding.wrappers import Commanded
from maniploco_envs.physics.engines import create_engine
from maniploco_envs.physics.scene import GROUND, Contact, Prop, Scene
from maniploco_envs.robots.catalog import ROBOTS
from maniploco_envs.robots.go1 import GO1_WIDOWX
from maniploco_envs.robots.model import Inertia, Joint, Link, Robot, X, box
from maniploco_envs.robots.widowx import widowx
from maniploco_envs.tasks.jobs import press, tag_localization

PICK, PLACE, PRESS, THROW, WIPE = (TASKS[name].id for name in SCRIPTS)
FIRST_ENV_IDS = np.arange(1)


def create_reset_job(make, env_id, num_envs=None, **kwargs):
    env = make(env_id, num_envs, engine="mujoco", **kwargs)
    env.reset(seed=0)
    return env.unwrapped.batch.task, env.unwrapped.batch.buffers.state


def get_outcome(job, steps=1):
    """Return success and failure after the current state is held for `steps` steps."""
    job._previous_prop_poses[:] = job._prop_poses
    _, success, failure = [job.judge(True) for _ in range(steps)][-1]
    return bool(np.all(success)), bool(np.all(failure))


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_reach_minimum_success_rate(name, engine):
    assert maniploco_agents.evaluate(maniploco_agents.load(name), 6, engine=engine)["success"] > 0.65


@pytest.mark.parametrize("kwargs", [{"near": True}, {"clutter": True}, {"perception": "camera", "near": True}], ids=str)
def test_pick_script_succeeds_with_near_clutter_and_camera(kwargs):
    assert maniploco_agents.evaluate(maniploco_agents.load("legged-pick"), 2, **kwargs)["success"] == 1


def test_agent_predicts_without_state_argument(make):
    env, agent = make(PRESS), maniploco_agents.load("legged-press")
    for seed in (0, 1):
        (observation, info), terminated = env.reset(seed=seed), False
        for _ in range(400):
            action, _ = agent.predict(observation, deterministic=True)
            assert action in env.action_space
            observation, _, terminated, _, info = env.step(action)
            if terminated:
                break
        assert info["is_success"]


@pytest.mark.parametrize("name", SCRIPTS)
def test_target_starts_ahead_and_out_of_reach(make, name):
    env = make(TASKS[name].id, 200, engine="mujoco")
    observation, info = env.reset(seed=0)
    task, state = env.batch.task, env.batch.buffers.state
    offset = (
        Rotation.from_quat(state["base_quat"], scalar_first=True).inv().apply(task.points["target"] - state["base_pos"])
    )
    tolerance = 0.17 * (name == "legged-place")  # its mark lies anywhere on the table
    distance, bearing = np.hypot(*offset[:, :2].T), np.arctan2(offset[:, 1], offset[:, 0])
    assert 0.97 - tolerance < distance.min() < 1.1 and 1.9 < distance.max() < 2 + tolerance
    assert 0.45 < np.abs(bearing).max() < 0.5 + tolerance and not info["is_success"].any()
    in_goal_frame = offset + np.outer(state["base_pos"][:, 2] - 0.44, (0, 0, 1)) - (0.03, 0, 0)
    np.testing.assert_allclose(fields(env, observation, "work")["target"], in_goal_frame, atol=1e-5)


def test_near_and_clutter_distances_stay_in_range(make):
    job, _ = create_reset_job(make, PICK, 100, clutter=True)
    gaps = np.array([np.linalg.norm(job.pose(f"other_{i}") - job.pose("cup"), axis=1) for i in (1, 2, 3)])
    assert gaps.min() > 0.07 and gaps.max() <= 0.15
    env = make(PICK, near=True)
    for seed in range(10):
        env.reset(seed=seed)
        feet = np.array([env.unwrapped.display.get_link_pose(0, foot)[0] for foot in ("FR_foot", "FL_foot")])
        assert np.linalg.norm((feet - env.unwrapped.batch.task.pose("cup")[0, :3])[:, :2], axis=1).min() <= 0.15


@pytest.mark.parametrize(
    ("lift", "fingers", "steps", "toppled", "expected"),
    [
        (0.101, 2, 25, 0, True),
        (0.099, 2, 25, 0, False),
        (0.101, 1, 25, 0, False),
        (0.101, 2, 24, 0, False),
        (0.101, 2, 25, 1, False),
    ],
)
def test_pick_success_condition(make, lift, fingers, steps, toppled, expected):
    job, _ = create_reset_job(make, PICK, clutter=True)
    job.pose("cup")[:, 2] += lift
    job.force("left")[:], job.force("right")[:] = 1.0, fingers - 1.0
    if toppled:
        job.pose("other_2")[:, 3:] = (0.707, 0.707, 0, 0)
    assert get_outcome(job, steps)[0] == expected


@pytest.mark.parametrize(
    ("offset", "touched", "quat", "expected"),
    [
        (0.039, 0, (1, 0, 0, 0), True),
        (0.041, 0, (1, 0, 0, 0), False),
        (0, 1, (1, 0, 0, 0), False),
        (0, 0, (0, 1, 0, 0), False),
    ],
)
def test_place_success_condition(make, offset, touched, quat, expected):
    job, _ = create_reset_job(make, PLACE)
    job.pose("cup")[0] = (*job.points["target"][0] + (offset, 0, 0), *quat)
    job.force("touched")[:] = touched
    assert get_outcome(job, 20)[0] == expected


@pytest.mark.parametrize(
    ("ball", "hand", "expected"), [(0.1, 0.43, (True, False)), (0.1, 0.42, (True, True)), (0.2, 1, (False, True))]
)
def test_throw_success_and_failure_conditions(make, ball, hand, expected):
    job, _ = create_reset_job(make, THROW)
    centre, rotation = job.pose("bin")[0, :3], Rotation.from_quat(job.pose("bin")[0, 3:], scalar_first=True)
    job.pose("ball")[0, :3], job.hand[0] = (
        centre + rotation.apply((0, ball, -0.278)),
        centre + rotation.apply((-hand, 0.1, 0.3)),
    )
    assert get_outcome(job, 20) == expected


@pytest.mark.parametrize(
    ("force", "lateral_offset", "expected"), [(0.9, 0, 0), (1.1, 0.039, 1), (14.9, 0, 1), (15.1, 0, 0), (5, 0.041, 0)]
)
def test_mark_is_erased_only_under_pad_within_force_range(make, force, lateral_offset, expected):
    job, _ = create_reset_job(make, WIPE)
    wall_quat = job.pose("wall")[0, 3:]
    centre = job.marks[0, 0] + Rotation.from_quat(wall_quat, scalar_first=True).apply((-0.04, lateral_offset, 0))
    job.pose("eraser")[0], job.force("wiping")[:] = (*centre, *wall_quat), force
    get_outcome(job)
    assert job.erased[0, 0] == expected


@pytest.mark.parametrize(("effort", "depth"), [(4.0, 0.0), (6.0, 0.01)])
def test_button_moves_above_five_newtons_and_returns(engine, effort, depth):
    def build_link(name, mass, **kwargs):
        return Link(name, Inertia.solid(mass, box((0.1, 0.1, 0.1))), colliders=(box((0.1, 0.1, 0.1)),), **kwargs)

    slide = Joint("ram", X, effort, 1.0, -0.1, 0.1, kp=400.0, kd=20.0, is_prismatic=True)
    robot = Robot((build_link("anvil", 50.0), build_link("ram", 0.5, parent="anvil", pos=(0.0, 0.0, 0.1), joint=slide)))
    contacts = (Contact(None, ("anvil",), (GROUND,)), Contact("push", ("ram",), ("button",)))
    button = press.LeggedPress.props[1]
    physics = create_engine(engine, Scene(robot, contacts, 50, 200, (Prop(**vars(button)),), grasping=True), 1, 1)
    setup, drive, state = physics.buffers
    setup["base_pos"], setup["base_quat"], setup["prop_pose"] = (
        (0, 0, 0.05),
        (1, 0, 0, 0),
        (0.0705, 0, 0.15, 1, 0, 0, 0),
    )
    physics.reset(FIRST_ENV_IDS)
    for target, expected in ((0.05, depth), (-0.02, 0.0)):
        drive["target"] = target
        for _ in range(50):
            physics.step()
        assert state["prop_pose"][0, 0, 0] - 0.0705 == pytest.approx(expected, abs=0.001)


def test_opening_gripper_drops_cup(make, engine):
    env = Commanded(make(PLACE, engine=engine), maniploco_agents.load("wholebody"))
    env.reset(seed=0)
    assert not any(env.step({"gripper": 1})[2] for _ in range(50))
    step_results = [env.step({"gripper": 0})[2:] for _ in range(40)]
    assert any(
        terminated and not info["is_success"] and info["reward/failure"] < 0 for terminated, _, info in step_results
    )


def test_camera_observation_is_zero_until_tag_is_detected(make, monkeypatch):
    monkeypatch.setattr(tag_localization, "find_tags", lambda *args: {})
    env = make(PICK, perception="camera", controller="observe")
    observation, _ = env.reset(seed=0)
    for _ in range(6):
        observation, *_ = env.step(compute_baseline_action(observation))
    assert not fields(env, observation, "work")["target"].any() and not fields(env, observation)["speed_command"].any()


def test_invalid_keywords_raise_value_error(make):
    for kwargs, message in (({"near": True, "surface": "table"}, "no room"), ({"surface": "shelf"}, "floor, table")):
        with pytest.raises(ValueError, match=message):
            make(PICK, **kwargs)


@pytest.mark.parametrize("name", SCRIPTS)
def test_controller_alone_finishes_no_job(name):
    agent = maniploco_agents.load(name, "controller")
    assert maniploco_agents.evaluate(agent, 4, engine="mujoco", max_episode_steps=400)["success"] == 0


def test_gripper_that_never_opens_picks_nothing(engine):
    def predict_closed(observation, state, *_, **__):
        action, state = agent.predict(observation, state)
        return action | {"gripper": np.ones_like(action["gripper"])}, state

    agent = maniploco_agents.load("legged-pick")
    closed = SimpleNamespace(config=agent.config, env_kwargs=agent.env_kwargs, predict=predict_closed)
    assert maniploco_agents.evaluate(closed, 6, engine=engine, max_episode_steps=300)["success"] == 0


def test_load_does_not_back_drive_closing_fingers(make, engine):
    env = make(PICK, engine=engine)
    env.reset(seed=0)
    batch, action = env.unwrapped.batch, {"arm": np.zeros(6), "legs": np.zeros(12), "gripper": 1}
    for _ in range(15):
        env.step(action)
    batch.buffers.drive["target"][0, 6:8] = 0.037  # the motors' full force simulates the load
    for _ in range(10):
        batch.physics.step()
    assert batch.buffers.state["joint_pos"][0, 6:8].max() < 0.005
    for _ in range(15):
        observation = env.step(action | {"gripper": 0})[0]
    assert fields(env, observation, "work")["finger_gap"] == pytest.approx(0.074, abs=0.002)


@pytest.mark.parametrize("collisions", ["task", "all"])
def test_hand_collides_with_a_leg(make, engine, collisions):
    env = make(PICK, engine=engine, dynamics="nominal", collisions=collisions, surface="floor")
    env.reset(seed=0)
    batch, contact_count = env.unwrapped.batch, 0
    for _ in range(70):  # toward the front left calf
        arm = np.clip(3 * (np.array([1.0, 1.6, 0.2, 0, 0, 0]) - batch.buffers.drive["target"][0, :6]), -1, 1)
        contact_count += env.step({"arm": arm, "legs": np.zeros(12), "gripper": 0})[4]["bad_contact"]
    assert contact_count > 10 and batch.task.hand[0, 2] > 0.04  # it is not the ground


def test_script_takes_its_robot_from_the_environment(monkeypatch):
    robot = replace(GO1_WIDOWX, arm=widowx("trunk", (0.1, 0.04, 0.06)))
    monkeypatch.setitem(ROBOTS, "offset-arm", robot)
    overrides = {"engine": "mujoco", "robot": "offset-arm", "arm_action": "position", "max_episode_steps": 400}
    assert maniploco_agents.evaluate("legged-press", 4, **overrides)["success"] == 1


def test_dropped_cup_comes_to_rest(make, engine):
    envs = make(PLACE, 8, engine=engine, num_workers=1)
    envs.reset(seed=0)
    batch, index = envs.batch, envs.batch.task.scene.prop_index["cup"]
    tilts = Rotation.from_euler("xz", np.stack([np.linspace(0.05, 0.25, 8), np.arange(8)], axis=1))
    positions = batch.task.points["target"] + (0, 0, 0.008)
    batch.buffers.setup["prop_pose"][:, index] = np.hstack([positions, tilts.as_quat(scalar_first=True)])
    batch.physics.reset(batch.all_env_ids)
    trajectory = []
    for _ in range(150):
        batch.physics.step()
        trajectory.append(batch.buffers.state["prop_pose"][:, index, :3].copy())
    assert np.ptp(trajectory[-25:], axis=0).max() < 2e-4
