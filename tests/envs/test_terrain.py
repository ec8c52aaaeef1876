"""The terrains, their curriculum and the height scan."""

import math

import numpy as np
import pytest
from helpers import LEGGED_V1, TERRAIN, fields, is_equal

import maniploco_envs
from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.terrains import terrain as terrains
from maniploco_envs.validation import merge_tables

STAIRS = {"type": "stairs", "step_height": 0.1, "step_width": 0.3}
STANDING = {"stand": 1}


@pytest.fixture(autouse=True)
def ramp(monkeypatch):
    """Register a field with an even number of columns, whose height is 0.1 x - 0.05 y - 0.5."""
    monkeypatch.setattr(terrains, "FIELDS", {})
    x, y = 0.2 * (np.arange(40) - 19.5), 0.2 * (np.arange(31)[:, None] - 15)
    maniploco_envs.register_terrain("ramp", 0.1 * x - 0.05 * y - 0.5, 0.2)


def get_zero_action(env):
    return {key: np.zeros(space.shape, np.float32) for key, space in env.action_space.items()}


def sample_heights(batch, x, y, env_index=0, is_smoothed=False):
    return batch.task.scene.terrain.sample_heights(batch.buffers.setup[env_index]["ground"], x, y, is_smoothed)


def cast_ray(batch, start, direction):
    """Return the distance to the first surface of environment 0, as its engine computes it."""
    if batch.options.engine == "mujoco":
        return batch.physics.batch.ray(start, direction)[0].item()
    end = np.add(start, np.multiply(direction, 5))
    return 5 * pb.rayTest(start, end, collisionFilterMask=-1, physicsClientId=batch.physics.clients[0])[0][2]


def fly_robot(batch, velocity):
    """Move the robot through the air for 0.8 s, and return its x and y."""
    batch.buffers.setup["base_pos"][0, 2] = 20
    batch.physics.reset(batch.all_env_ids)
    for step in range(40):
        batch.buffers.drive["push"] = np.multiply(velocity, step == 0)
        batch.physics.step()
    return batch.buffers.state["base_pos"][0, :2]


@pytest.mark.parametrize("terrain", ["rough", "slope", "stairs", "boxes", "ramp"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_engine_surface_matches_task_heights_after_moving(make, engine, terrain, is_mixed):
    others = [{"type": name, "weight": 1e-6} for name in ("rough", "slope", "boxes")] * is_mixed
    env = make(TERRAIN, engine=engine, terrain=[*others, terrain])
    env.reset(seed=3)
    batch = env.unwrapped.batch
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (30, 2)) + fly_robot(batch, (3, -2, 0))
    measured = [2 - cast_ray(batch, (x, y, 2), (0, 0, -1)) for x, y in points]
    assert np.ptp(measured) > 0.01
    np.testing.assert_allclose(measured, sample_heights(batch, *points.T), atol=0.003)


def test_stairs_have_vertical_risers_and_a_landing(make, engine):
    env = make(TERRAIN, engine=engine, terrain=STAIRS)
    env.reset(seed=0)
    batch = env.unwrapped.batch
    expected = [-0.2, -0.1, 0, 0, 0.1, 0.1, 0.2]
    np.testing.assert_allclose(sample_heights(batch, [-0.8, -0.46, -0.44, 0.44, 0.46, 0.74, 0.76], 7.0), expected)
    fly_robot(batch, (0, 0, 0))
    assert [cast_ray(batch, (0, 0, z), (1, 0, 0)) for z in (0.01, 0.09)] == pytest.approx([0.45, 0.45], abs=0.002)


def test_registered_field_keeps_its_axes_and_repeats_its_edges(make):
    env = make(LEGGED_V1, engine="mujoco", terrain="ramp")
    env.reset(seed=0)
    heights = sample_heights(env.unwrapped.batch, [0, 1, 0, 10], [0, 0, 1, 0])
    np.testing.assert_allclose(heights, [-0.5, -0.4, -0.55, -0.11], atol=1e-9)


@pytest.mark.parametrize("terrain", [["rough", {"type": "slope", "angle": 0.2}, "stairs", "boxes"], "ramp"])
def test_robot_starts_on_the_ground_and_stands(make, engine, terrain):
    envs = make(TERRAIN, 12, engine=engine, terrain=terrain, dynamics="nominal", commands=STANDING, num_workers=1)
    envs.reset(seed=0)
    signals = envs.unwrapped.batch.task.signals
    assert signals.foot_height.min() > 0 and signals.foot_height.min(axis=1).max() < 0.085
    for _ in range(40):
        *_, terminated, _, _ = envs.step(get_zero_action(envs))
        assert not terminated.any()
    assert np.abs(signals.foot_height[signals.foot_contact > 0]).mean() < 0.003
    assert signals.foot_contact.sum(axis=1).mean() > 3 and signals.height.min() > 0.24


def test_default_mix_has_equal_parts_and_goes_up_as_often_as_down(make):
    envs = make(TERRAIN, 800, engine="mujoco", privileged=True)
    observation, _ = envs.reset(seed=0)
    task = envs.unwrapped.batch.task
    index, heights = task.signals.terrain_index, task.env_states["ground"]["height"]
    assert np.bincount(index.astype(int)) == pytest.approx([200] * 4, abs=35)
    assert (heights[index == 1].min(), heights[index == 1].max()) == pytest.approx((0, math.tan(0.349)), abs=0.01)
    assert (heights[index == 2].min(), heights[index == 2].max()) == pytest.approx((0.05, 0.12), abs=0.002)
    slopes = fields(envs, observation, "privileged")["ground_slope"][index == 1, 0]
    assert np.abs(slopes) == pytest.approx(heights[index == 1], rel=0.05) and 0.4 < (slopes > 0).mean() < 0.6
    w, _, _, z = task.signals.base_quat[index == 2].T
    assert np.abs(w * w - z * z).min() > 0.95 and 0.4 < (np.abs(w) > np.abs(z)).mean() < 0.6
    vx, vy = observation["state"][:, 73], observation["vy_command"][:, 0]
    assert (vx.min(), vx.max(), vy.min(), vy.max()) == pytest.approx((-0.5, 0.9, -0.4, 0.4), abs=0.02)


@pytest.mark.parametrize("terrain", [STAIRS, "boxes", "rough"])
def test_smoothed_ground_is_the_local_mean_and_has_no_jump(make, terrain):
    env = make(TERRAIN, engine="mujoco", terrain=terrain)
    env.reset(seed=0)
    batch, x, offsets = env.unwrapped.batch, np.arange(0.8, 3, 0.001), np.linspace(-0.299, 0.299, 300)
    smoothed = sample_heights(batch, x, 0.1, is_smoothed=True)
    assert np.abs(np.diff(smoothed)).max() < 0.0004
    assert smoothed[500] == pytest.approx(
        sample_heights(batch, x[500] + offsets, 0.1 + offsets[:, None]).mean(), abs=0.003
    )


def test_goal_stays_above_a_slope(make):
    commands = STANDING | {"l": 0.6, "p": -0.7, "y": 0, "T": 0.1}
    envs = make(
        TERRAIN, 8, engine="mujoco", terrain={"type": "slope", "angle": 0.3}, commands=commands, dynamics="nominal"
    )
    envs.reset(seed=0)
    for _ in range(10):
        envs.step(get_zero_action(envs))
    batch = envs.unwrapped.batch
    goals = np.array([batch.task.get_marker_poses(batch.buffers, index)[0][0] for index in range(8)])
    clearances = goals[:, 2] - math.tan(0.3) * goals[:, 0]
    assert clearances.min() == pytest.approx(0.05) and clearances.max() > 0.15


def test_height_scan_sees_the_steps_ahead(make):
    env = make(LEGGED_V1, engine="mujoco", terrain=STAIRS | {"step_width": 0.8}, height_scan=True)
    observation, _ = env.reset(seed=0)
    state, standing_height = env.unwrapped.robot_state, env.unwrapped.batch.task.quadruped.standing_height
    scan = observation["height_scan"].reshape(11, 7) + state["base_pos"][2] - standing_height
    sign = 1 if abs(state["base_quat"][0]) > 0.9 else -1
    np.testing.assert_allclose(scan[[0, 2, 5, 8, 10], 3], [-0.1 * sign, 0, 0, 0, 0.1 * sign], atol=1e-6)
    assert "height_scan" not in make(TERRAIN, engine="mujoco").observation_space.spaces


def test_curriculum_follows_each_environments_own_results(make):
    commands = {"vx": 0.5, "vy": 0, "yaw_rate": 0, "stand": 0}
    envs = make(TERRAIN, 3, engine="mujoco", terrain=STAIRS, commands=commands, curriculum=True)
    envs.unwrapped.set_curriculum_levels([[2], [2], [5]])
    _, info = envs.reset(seed=0)
    task = envs.unwrapped.batch.task
    np.testing.assert_allclose(task.env_states["ground"]["height"], [0.05, 0.05, 0.1])
    assert info["terrain_level"].tolist() == [2, 2, 5]
    for _ in range(60):
        envs.step(get_zero_action(envs))
    results = task.env_states["curriculum"]
    assert results["commanded_distance"] == pytest.approx(0.6) and np.abs(results["covered_distance"]).max() < 0.1
    results["covered_distance"][1:] = 0.5
    envs.reset()
    assert envs.unwrapped.get_curriculum_levels().tolist() == [[1], [3], [5]]


def test_curriculum_scales_a_height_field_in_the_engine(make, engine):
    env = make(TERRAIN, engine=engine, terrain=[{"type": "rough", "weight": 1e-6}, "ramp"], curriculum=True)
    env.unwrapped.set_curriculum_levels([[0, 2]])
    env.reset(seed=0)
    batch = env.unwrapped.batch
    fly_robot(batch, (0, 0, 0))
    assert (2 - cast_ray(batch, (0.5, 0, 2), (0, 0, -1)), sample_heights(batch, 0.5, 0)) == pytest.approx(
        (-0.225,) * 2, abs=0.002
    )


def test_state_restores_the_terrain(make):
    env, other = (make(TERRAIN, engine="mujoco", terrain="boxes") for _ in range(2))
    env.reset(seed=0)
    other.reset(seed=1)
    for _ in range(5):
        env.step(get_zero_action(env))
    other.unwrapped.set_state(env.unwrapped.get_state())
    for _ in range(5):
        assert is_equal(env.step(get_zero_action(env)), other.step(get_zero_action(env)))


@pytest.mark.parametrize("job", ["pick", "place", "press", "throw", "wipe"])
def test_job_props_rest_on_the_terrain(make, job):
    envs = make(
        maniploco_envs.TASKS[f"legged-{job}"].id, 6, engine="mujoco", terrain=["stairs", "slope"], dynamics="nominal"
    )
    envs.reset(seed=0)
    task = envs.unwrapped.batch.task
    targets = task.points["target"].copy()
    assert task.site_heights.min() < -0.1 and task.site_heights.max() > 0.1
    assert task.compute_clearance(targets).min() > 0.04
    for _ in range(20):
        *_, terminated, _, _ = envs.step(get_zero_action(envs) | {"gripper": np.ones(6, int)})
        assert not terminated.any()
    np.testing.assert_allclose(task.points["target"], targets, atol=0.002)


def test_frame_shows_the_current_episodes_ground(make):
    env = make(TERRAIN, engine="mujoco", terrain="boxes", render_mode="rgb_array", width=64, height=48)
    frames = []
    for seed in (0, 1, 0):
        env.reset(seed=seed)
        frames.append(env.render())
    assert is_equal(frames[0], frames[2]) and not is_equal(frames[0], frames[1])


def test_terrain_table_of_another_type_replaces_the_previous_one():
    assert merge_tables({"terrain": STAIRS}, {"terrain": {"type": "slope"}}) == {"terrain": {"type": "slope"}}
    assert merge_tables({"terrain": STAIRS}, {"terrain": {"step_width": 1}}) == {"terrain": STAIRS | {"step_width": 1}}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"terrain": "stair"}, "did you mean 'stairs'"),
        ({"terrain": {"step_height": 0.1}}, "needs the key 'type'"),
        ({"terrain": {"type": "stairs", "height": 0.1}}, "did you mean 'weight'|did you mean 'step_height'"),
        ({"terrain": {"type": "slope", "angle": 20}}, "angle of the terrain 'slope' must be between 0 and 0.8"),
        ({"terrain": []}, "1 to 16 entries"),
        ({"terrain": ["mixed"]}, "is itself a list"),
        ({"terrain": np.zeros((3, 3))}, "must be a name, a table or a list"),
        ({"terrain": "flat", "curriculum": True}, "the terrain is flat"),
    ],
)
def test_invalid_terrain_names_the_cause(make, keywords, message):
    with pytest.raises(ValueError, match=message):
        make(TERRAIN, **keywords)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("stairs", np.zeros((3, 3)), 0.1), "built-in terrain"),
        (("mine", np.zeros(5), 0.1), "2D array"),
        (("mine", [[0, 1], [0]], 0.1), "equal length"),
        (("mine", np.zeros((1, 5)), 0.1), "2 to 4096 samples"),
        (("mine", [[0, 0], [np.nan, 0]], 0.1), r"heights\[1, 0\] is nan"),
        (("mine", np.zeros((3, 3)), 0), "cell_size must be between"),
    ],
)
def test_invalid_height_field_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        maniploco_envs.register_terrain(*arguments)
