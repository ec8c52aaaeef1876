"""HuskyPick is physically plausible, and matches its definition in docs/husky.md."""

import dataclasses

import mujoco
import numpy as np
import pytest
from helpers import HUSKY, fields, get_mujoco_env
from scipy.spatial.transform import Rotation

from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.robots.model import Inertia
from maniploco_envs.robots.objects import OBJECTS
from maniploco_envs.tasks.husky import task as husky_task
from maniploco_envs.tasks.husky.options import NAMES
from maniploco_envs.tasks.husky.scripted import scripted_action

ZERO_ACTION = {"arm": np.zeros(3), "base": np.zeros(2), "gripper": 0}


def get_yaw(quat):
    return Rotation.from_quat(quat, scalar_first=True).as_euler("xyz")[..., 2]


def run_episode(env, seed=0, policy=scripted_action):
    observation, _ = env.reset(seed=seed)
    is_done = False
    while not is_done:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        is_done = terminated or truncated
        yield observation, reward, terminated, info


def get_max_finger_penetration(batch):
    """Return the fingers' deepest penetration into the object, by the engine's collision detection."""
    if batch.options.engine == "pybullet":
        fingers = [batch.task.scene.robot.link_index[name] - 1 for name in ("thumb", "fingers")]
        points = pb.getClosestPoints(0, 2, 0.0, physicsClientId=batch.physics.clients[0])
        return max((-point[8] for point in points if point[3] in fingers), default=0)
    model, data = get_mujoco_env(batch)
    pads, target = [model.geom(name).id for name in ("thumb/0", "fingers/0", "fingers/1")], model.geom("object/0").id
    return max(-mujoco.mj_geomDistance(model, data, pad, target, 0.0, None) for pad in pads)


@pytest.mark.parametrize("command", [(1, 0), (-0.3, 0), (0, 1), (0, -0.2), (1, 1), (0.3, -1), (-0.8, 0.3), (1, -0.1)])
def test_base_follows_its_command_at_any_heading(make, engine, command):
    env = make(HUSKY, 8, engine=engine, num_workers=1)
    env.reset(seed=0)
    batch, state = env.batch, env.batch.buffers.state
    batch.buffers.setup["base_quat"] = Rotation.from_euler("z", np.linspace(0, 3, 8)[:, None]).as_quat(
        scalar_first=True
    )
    batch.buffers.setup["prop_pose"][:, :, 0] += 15  # move the props out of the robot's path
    batch.physics.reset(batch.all_env_ids)
    action = {"arm": np.zeros((8, 3)), "base": np.tile(command, (8, 1)), "gripper": np.zeros(8, int)}
    trajectory = []
    for _ in range(25):
        env.step(action)
        trajectory.append(state.copy())
    trajectory = np.array(trajectory)
    headings = np.unwrap(get_yaw(trajectory["base_quat"].reshape(-1, 4)).reshape(25, 8), axis=0)
    middle, moves = (headings[1:] + headings[:-1]) / 2, np.diff(trajectory["base_pos"], axis=0) / 0.1
    speeds = moves[..., 0] * np.cos(middle) + moves[..., 1] * np.sin(middle)
    np.testing.assert_allclose(speeds[14:], command[0], rtol=0.1, atol=0.03 * (command[0] == 0))
    np.testing.assert_allclose(
        np.diff(headings, axis=0)[14:] / 0.1, command[1], rtol=0.1, atol=0.02 * (command[1] == 0)
    )
    assert (np.abs(speeds) <= 0.1 * np.arange(2, 26)[:, None] + 0.02).all()  # 1 m/s²


@pytest.mark.parametrize("name", NAMES)
def test_scripted_policy_picks_every_object_within_force_limits(make, engine, name):
    for seed, height in enumerate((0.1, 0.15, 0.2, 0.3, 0.4)):
        env = make(HUSKY, engine=engine, object=name, desk_height=height)
        batch, held = env.unwrapped.batch, []
        for _, _, _, info in run_episode(env, seed + 10 * NAMES.index(name)):
            held.append(info["gripping"] and info["lift_height"] >= 0.1)
            assert not info["gripping"] or get_max_finger_penetration(batch) <= 0.005
            assert np.abs(batch.buffers.state["joint_torque"][0, 6:8]).max() <= 60 + 1e-6
        assert info["is_success"] and all(held[-6:]), (height, info)
        assert batch.buffers.state["contact_force"][0, :2] == pytest.approx(
            [60, 60], abs=18
        )  # the tolerance covers friction
        env.close()


def test_open_gripper_does_not_lift_object(make, engine):
    def policy(observation):
        steps.append(fields(env, observation)["object_in_gripper"].copy())
        if min(np.linalg.norm(steps, axis=1)) < 0.012:
            return ZERO_ACTION | {"arm": np.array([0, 0, -0.5])}
        return scripted_action(observation) | {"gripper": 0}

    env, steps = make(HUSKY, engine=engine, object="cube"), []
    infos = [step[-1] for step in run_episode(env, policy=policy)]
    assert min(info["object_distance"] for info in infos) < 0.012 < 0.3 < infos[-1]["object_distance"]
    assert max(info["lift_height"] for info in infos) < 0.002 and len(infos) == 150


def test_object_too_heavy_for_grip_force_slips(make, engine, monkeypatch):
    heavy_object = dataclasses.replace(
        OBJECTS[4], inertia=Inertia.solid(20.0, OBJECTS[4].colliders[0])
    )  # friction holds 12 kg
    monkeypatch.setattr(husky_task, "OBJECTS", (*OBJECTS[:4], heavy_object, *OBJECTS[5:]))
    env = make(HUSKY, engine=engine, object="milk_carton")
    steps = list(run_episode(env))
    gripped = [(fields(env, observation), info) for observation, _, _, info in steps if info["gripping"]]
    assert max(-observed["object_in_base"][2] + observed["gripper_in_base"][2] for observed, _ in gripped) > 0.06
    assert max(step[-1]["lift_height"] for step in steps) < 0.03


def test_hand_and_fingers_respect_speed_limits_and_hand_points_down(make, engine):
    env = make(HUSKY, engine=engine)
    env.reset(seed=0)
    for _ in range(5):
        observation, *_ = env.step(ZERO_ACTION)
    assert fields(env, observation)["gripper_gap"] == pytest.approx(0.167, abs=1e-3)
    for _ in range(2):  # reach the maximum speed
        before = fields(env, env.step(ZERO_ACTION | {"arm": np.array([-1, 1, 1])})[0])
    after = fields(env, env.step({"arm": np.array([-1, 1, 1]), "base": np.zeros(2), "gripper": 1})[0])
    move = after["gripper_in_base"] - before["gripper_in_base"]
    np.testing.assert_allclose(move, np.array([1, 1, -1]) * 0.05 / np.sqrt(3), atol=0.007)
    assert np.linalg.norm(move) <= 0.0505
    assert 0.008 < before["gripper_gap"] - after["gripper_gap"] < 0.011 * 1.02
    offset = after["object_in_base"] - after["gripper_in_base"]
    np.testing.assert_allclose(after["object_in_gripper"], offset * [-1, 1, -1], atol=0.05)


def test_arm_stops_at_workspace_boundary(make, engine):
    env = make(HUSKY, engine=engine)
    env.reset(seed=0)
    for _ in range(50):
        observation, _, terminated, *_ = env.step(ZERO_ACTION | {"arm": np.array([-1, 0, -1])})
    observed = fields(env, observation)
    assert not terminated and observed["gripper_in_base"][0] > 0.85
    assert np.abs(observed["arm_joint_vel"]).max() < 0.05
    assert observed["arm_joint_pos"][2] > 0.25  # the elbow is still up


def test_initial_states_match_documented_ranges(make):
    env = make(HUSKY, 1500, engine="mujoco", privileged=True)
    observation, _ = env.reset(seed=0)
    observed, privileged = fields(env, observation), fields(env, observation, "privileged")
    x, y = (observed["object_in_base"][:, :2] - (0.125, -0.15)).T
    bearing = np.arctan2(y, x)
    on_desk = Rotation.from_euler("z", -privileged["desk_pose"][:, 2:]).apply(
        observed["object_in_base"] - privileged["desk_pose"] * [1, 1, 0]
    )
    for values, low, high in (
        (np.hypot(x, y), 1.3, 2.5),
        (bearing, -0.5, 0.5),
        (privileged["desk_pose"][:, 2] - bearing, -0.2, 0.2),
        (on_desk[:, 0], -0.12, 0.12),
        (on_desk[:, 1], -0.27, 0.27),
    ):
        assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.01)
    np.testing.assert_allclose(
        observed["object_in_base"][:, 2] + 0.13228, 0.15 + privileged["object_size"][:, 2] / 2, atol=1e-5
    )
    assert np.unique(privileged["object_mass"]) == pytest.approx([0.058, 0.094, 0.356, 0.603, 1.06])


def drive_into_desk(observation):
    action = scripted_action(observation)
    return ZERO_ACTION | {"base": np.array([1, action["base"][1]])}


def push_arm_into_desk(observation):
    action = scripted_action(observation)
    return action | {"arm": np.array([0, 0, 1]), "gripper": 0} if action["gripper"] else action


def push_object_off_desk(observation):
    action = scripted_action(observation)
    return (
        action | {"arm": np.array([0, 0, 0]), "base": np.array([0, 1]), "gripper": 1} if action["gripper"] else action
    )


@pytest.mark.parametrize(
    ("policy", "cause"),
    [(drive_into_desk, "base_hit_desk"), (push_arm_into_desk, "arm_hit"), (push_object_off_desk, "object_fell")],
)
@pytest.mark.parametrize("reward", ["shaped", "paper"])
def test_failures_terminate_and_return_less_than_continuing(make, engine, policy, cause, reward):
    env = make(HUSKY, engine=engine, object="ball" if policy is push_object_off_desk else "cube", reward=reward)
    failed = list(run_episode(env, 1, policy))
    _, _, terminated, info = failed[-1]
    assert terminated and info[cause] and not info["is_success"]
    penalty = sum(value for name, value in info.items() if name.endswith("failure"))
    worst_step = 0.006 if reward == "shaped" else 0.06 + info["object_distance"]
    assert penalty < -worst_step * (150 - len(failed))
    assert sum(step[1] for step in failed) < sum(step[1] for step in run_episode(env, 1))


def test_shaping_reward_sums_to_zero_over_gripper_cycles(make):
    env = make(HUSKY, engine="mujoco")
    env.reset(seed=0)
    total = sum(
        env.step(ZERO_ACTION | {"gripper": int(step % 20 < 5 and step < 100)})[-1]["reward/close"]
        for step in range(150)
    )
    assert total == pytest.approx(0, abs=1e-3)


def test_paper_reward_matches_formula(make):
    env = make(HUSKY, reward="paper")
    env.reset(seed=0)
    observation, reward, *_ = env.step({"arm": np.array([0.5, 0, 0]), "base": np.array([1, -0.5]), "gripper": 1})
    distance = np.linalg.norm(fields(env, observation)["object_in_gripper"])
    assert reward == pytest.approx(-0.01 * (0.25 + 1 + 0.25 + 1) - distance)
    with pytest.raises(ValueError, match="'gripper' must be 0 or 1"):
        env.step(ZERO_ACTION | {"gripper": 2})
