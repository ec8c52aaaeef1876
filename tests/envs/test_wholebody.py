"""WholeBodyTracking against its definition in docs/wholebody.md."""

import itertools

import numpy as np
import pytest
from helpers import GO1, LEGGED, LEGGED_V1, compute_baseline_action, fields, get_engine_pose, get_mujoco_env, is_equal
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from maniploco_envs.math import geometry as g
from maniploco_envs.robots.kinematics import allocate_jacobian, compute_tip_pose, step_inverse_kinematics
from maniploco_envs.robots.legged_params import build_robot_params
from maniploco_envs.tasks.legged import commands
from maniploco_envs.tasks.legged.reachability import can_reach
from maniploco_envs.tasks.wholebody.task import WholeBodyOptions
from maniploco_envs.terrains.height_field import generate_rough_field

ROBOT_PARAMS = build_robot_params(GO1, GO1.robot)[0]
GOAL_ORIGIN = (0.03, 0.0, 0.44 - ROBOT_PARAMS["standing_height"])  # in the base's frame, at the default stance
ZERO_ACTION = {"arm": np.zeros(6), "legs": np.zeros(12)}


def to_rotation(quat):
    return Rotation.from_quat(quat, scalar_first=True)


def run_baseline(env, steps, seed=0):
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        observation, *outcome = env.step(compute_baseline_action(observation))
        yield observation, *outcome


def test_forward_kinematics_poses_are_reachable():
    arm = ROBOT_PARAMS["arm"]
    for angles in np.random.default_rng(0).uniform(arm["lower"][:6], arm["upper"][:6], (2000, 6)):
        pos, quat = compute_tip_pose(arm, angles, allocate_jacobian())
        assert can_reach(ROBOT_PARAMS, g.sub(pos, GOAL_ORIGIN), quat)


def test_reachability_agrees_with_a_numeric_search():
    def search_pose(pos, quat):
        for angles in generator.uniform(arm["lower"][:6], arm["upper"][:6], (150, 6)):
            errors = [step_inverse_kinematics(arm, angles, pos, quat, 0.2, 0.002, 0.2) for _ in range(40)]
            if errors[-1][0] < 1e-4 and errors[-1][1] < 1e-3:
                return True
        return False

    generator, arm, results = np.random.default_rng(0), ROBOT_PARAMS["arm"], []
    for lpy in generator.uniform((0.2, -0.4 * np.pi, -0.6 * np.pi), (0.7, 0.4 * np.pi, 0.6 * np.pi), (200, 3)):
        roll, up, yaw = generator.uniform(-1, 1, 3) * (0.8, 0.6, 0.6) + (0, *lpy[1:])
        goal, quat = g.from_spherical(tuple(lpy)), g.from_rpy(roll, -up, yaw)
        results.append((can_reach(ROBOT_PARAMS, goal, quat), search_pose(g.add(goal, GOAL_ORIGIN), quat)))
    exact, numeric = np.array(results).T
    assert (exact != numeric).mean() <= 0.01 and 0.1 < 1 - exact.mean() < 0.35


@given(st.integers(0, 2**63), st.sampled_from(["train", "test"]))
def test_goal_paths_stay_in_range_and_avoid_ground_and_body(seed, preset):
    ranges, rng_state = WholeBodyOptions(commands=preset).build_ranges()[0], np.array([seed], np.uint64)
    path, start = np.zeros(1, commands.PATH)[0], (0.55, 0.6, 0.0)
    for _ in range(5):
        commands.sample_path(path, start, g.IDENTITY, ROBOT_PARAMS, ranges, rng_state)
        for value, name in zip((*path["end"], path["duration"]), "lpyT", strict=True):
            assert ranges[name][0] <= value <= ranges[name][1]
        length, pitch, yaw = np.linspace(start, path["end"], 500).T
        x, y, z = length * [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
        assert z.min() + 0.44 > 0.05 - 1e-3
        assert not ((x > -0.199) & (x < 0.299) & (np.abs(y) < 0.149) & (z < -0.021)).any()
        start = tuple(path["end"])


def test_goal_moves_linearly_in_spherical_coordinates_then_holds(make):
    env = make(LEGGED, engine="mujoco", commands={"T": 1, "l": 0.5, "p": 0.2, "y": 1, "stand": 1})
    start = g.to_spherical(g.vec(fields(env, env.reset(seed=0)[0])["goal_pos"]))
    observed = [fields(env, step[0]) for step in run_baseline(env, 80)]
    path = np.array([g.to_spherical(g.vec(record["goal_pos"])) for record in observed])
    np.testing.assert_allclose(path[:50], np.linspace(start, (0.5, 0.2, 1), 51)[1:], atol=1e-5)
    turning = [bool(np.abs(record["goal_velocity"][3:]).max() > 1e-4) for record in observed]
    assert turning == [True] * 50 + [False] * 25 + [True] * 5


@pytest.mark.parametrize(
    ("preset", "vx", "yaw_rate", "stand"), [("train", (0, 0.9), (0, 1), 0.1), ("test", (0.8, 1), (0.7, 1), 0)]
)
def test_speed_commands(make, preset, vx, yaw_rate, stand):
    env = make(LEGGED, 2000, engine="mujoco", commands=preset)
    samples = fields(env, env.reset(seed=0)[0])["speed_command"]
    assert (samples == 0).all(1).mean() == pytest.approx(stand, abs=0.02)
    assert (samples[:, 0].min(), samples[:, 0].max()) == pytest.approx(vx, abs=0.01)
    assert (np.abs(samples[:, 1]).min(), samples[:, 1].max()) == pytest.approx(yaw_rate, abs=0.01)
    assert samples[:, 1].mean() == pytest.approx(0, abs=0.06)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("train", [(-0.5, 3), (0, 0.1), (-0.15, 0.15), (0.7, 1.3), (0.9, 1.1), (0.25, 1.75)]),
        ("test", [(5, 6), (0.2, 0.3), (-0.2, 0.2), (0.6, 1.4), (0.7, 1.3), (0.05, 2.5)]),
    ],
)
def test_dynamics_samples_span_their_ranges(make, preset, expected):
    env = make(LEGGED, 1000, engine="mujoco", dynamics=preset, privileged=True)
    samples = fields(env, env.reset(seed=0)[0], "privileged")
    strengths = np.split(samples["strength"], [6], axis=1)
    columns = (samples["payload"], samples["hand_payload"], samples["payload_offset"], *strengths, samples["friction"])
    for values, (low, high) in zip(columns, expected, strict=True):
        assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.01 * (high - low))


def test_offsets_move_the_centre_of_mass(make):
    shifts = {"preset": "nominal", "payload": 2, "payload_offset": 0.1, "trunk_offset": -0.02}
    centres = []
    for dynamics in ({"preset": "nominal", "payload": 2}, shifts):
        env = make(LEGGED, engine="mujoco", dynamics=dynamics)
        env.reset(seed=0)
        centres.append(get_mujoco_env(env.unwrapped.batch)[0].body("trunk").ipos.copy())
    np.testing.assert_allclose(centres[1] - centres[0], (2.538736 * 0.1 - 5.205 * 0.02) / 7.743736, atol=1e-6)


def test_metrics_and_paper_reward_match_reference_calculation(make, engine):
    env = make(LEGGED, engine=engine, reward="paper", commands={"stand": 0})
    batch = env.unwrapped.batch
    *_, (before, *_), (observation, reward, _, _, info) = (
        (batch.buffers.state[0].copy(), *step) if index == 38 else step
        for index, step in enumerate(run_baseline(env, 40))
    )
    state, observed = batch.buffers.state[0], fields(env, observation)
    base = to_rotation(state["base_quat"])
    heading = Rotation.from_euler("z", base.as_euler("xyz")[2])
    origin = (state["base_pos"] + base.apply([0.03, 0, 0.057])) * [1, 1, 0] + [0, 0, 0.44]
    pos, quat = get_engine_pose(batch, "hand")
    position_error = observed["goal_pos"] - heading.inv().apply(
        pos + to_rotation(quat).apply([0.093575, 0, 0]) - origin
    )
    x_axis, y_axis = observed["goal_axes"].reshape(2, 3)
    goal = Rotation.from_matrix(np.stack([x_axis, y_axis, np.cross(x_axis, y_axis)], axis=1))
    rotation_error = (goal * (heading.inv() * to_rotation(quat)).inv()).as_rotvec()
    velocity, (vx, yaw_rate) = heading.inv().apply(state["base_lin_vel"]), observed["speed_command"]
    power = np.abs(state["joint_torque"] * state["joint_vel"])
    expected = {
        "ee_position_error": np.linalg.norm(position_error),
        "ee_orientation_error": np.linalg.norm(rotation_error),
        "vx_error": abs(velocity[0] - vx),
        "yaw_rate_error": abs(state["base_ang_vel"][2] - yaw_rate),
        "lateral_speed": abs(velocity[1]),
        "base_angular_acceleration": np.linalg.norm(state["base_ang_vel"] - before["base_ang_vel"]) / 0.02,
        "power": power.sum(),
        "reward_manipulation": 0.5 * np.exp(-np.abs([*position_error, *rotation_error]).sum())
        - 0.004 * power[:6].sum(),
    }
    expected["reward_locomotion"] = (
        -0.5 * expected["vx_error"]
        + 0.15 * np.exp(-expected["yaw_rate_error"])
        - 5e-5 * (power[6:] ** 2).sum()
        + 0.2
        + 0.5 * vx
    )
    assert {name: info[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert reward == pytest.approx(expected["reward_manipulation"] + expected["reward_locomotion"], abs=1e-5)
    np.testing.assert_allclose(observed["hand_error"], [*position_error, *rotation_error], atol=0.01)


def test_results_do_not_depend_on_thread_count(make):
    one, three = (make(LEGGED, 200, engine="mujoco", num_workers=num_workers, sensor_noise=1) for num_workers in (1, 3))
    assert is_equal(list(run_baseline(one, 5)), list(run_baseline(three, 5)))


def test_free_orientation_is_not_scored(make):
    assert {step[-1]["ee_orientation_error"] for step in run_baseline(make(LEGGED, orientation="free"), 5)} == {0}


def test_collapse_terminates_and_reports_bad_contact(make, engine):
    env = make(LEGGED, engine=engine, privileged=True, dynamics={"leg_strength": 0})
    steps = list(itertools.takewhile(lambda step: not step[2], run_baseline(env, 50)))
    assert (
        fields(env, steps[-1][0], "privileged")["base_height"]
        > 0.15
        > env.unwrapped.batch.buffers.state["base_pos"][0, 2]
    )
    assert not steps[0][-1]["bad_contact"]
    assert any(env.step(ZERO_ACTION)[-1]["bad_contact"] for _ in range(20))


@pytest.mark.parametrize(("roll", "should_terminate"), [(0.88, False), (0.92, True)])
def test_tilt_terminates(make, roll, should_terminate):
    env = make(LEGGED)
    env.reset(seed=0)
    batch = env.unwrapped.batch
    batch.buffers.setup["base_pos"], batch.buffers.setup["base_quat"] = (0, 0, 1), g.from_rpy(roll, 0.0, 0.0)
    batch.physics.reset(batch.all_env_ids)
    assert env.step(ZERO_ACTION)[2] == should_terminate


def test_arm_collides_with_trunk(make, engine):
    env = make(LEGGED, engine=engine)
    env.reset(seed=0)
    folding = ZERO_ACTION | {"arm": np.array([0, 0.3, 1, 0, 0, 0])}
    infos = [env.step(folding)[-1] for _ in range(45)]
    assert not infos[10]["bad_contact"] and infos[-1]["bad_contact"]


@pytest.mark.parametrize(("collisions", "should_collide"), [("task", False), ("all", True)])
def test_legs_collide_only_with_collisions_all(make, engine, collisions, should_collide):
    env = make(LEGGED, engine=engine, collisions=collisions)
    env.reset(seed=0)
    batch = env.unwrapped.batch
    batch.buffers.setup["base_pos"] = (0, 0, 5)
    batch.physics.reset(batch.all_env_ids)
    crossing = ZERO_ACTION | {"legs": np.tile([1, 0, 0, -1, 0, 0], 2)}
    assert any(env.step(crossing)[-1]["bad_contact"] for _ in range(20)) == should_collide


def test_push_occurs_every_three_seconds_and_decays_by_friction(make, engine):
    env = make(
        LEGGED, engine=engine, pushes=1.0, dynamics={"preset": "nominal", "friction": 0.05}, commands={"stand": 1}
    )
    env.reset(seed=0)
    speeds, slips = [], []
    for _ in range(200):
        slips.append(env.step(ZERO_ACTION)[-1]["foot_slip"])
        speeds.append(np.linalg.norm(env.unwrapped.batch.buffers.state["base_lin_vel"][0, :2]))
    assert speeds[149] < 0.05 and speeds[150] == pytest.approx(1, abs=0.07)
    assert speeds[160] - speeds[199] == pytest.approx(0.05 * 9.81 * 0.78, rel=0.35)
    assert slips[190] == pytest.approx(speeds[190], rel=0.2)


def test_commands_change_every_three_seconds(make):
    env = make(LEGGED, engine="mujoco", commands={"stand": 0})
    env.reset(seed=0)
    observed = np.array([fields(env, env.step(ZERO_ACTION)[0])["speed_command"] for _ in range(310)])
    assert (np.flatnonzero(np.diff(observed[:, 0])) + 2).tolist() == [150, 300]


def test_sensor_noise_has_expected_amplitude_and_does_not_change_goals(make):
    clean, noisy = (make(LEGGED, 300, engine="mujoco", sensor_noise=level) for level in (0, 2))
    zero_actions = {name: np.tile(values, (300, 1)) for name, values in ZERO_ACTION.items()}
    for env in (clean, noisy):
        env.reset(seed=0)
    expected, observed = fields(clean, clean.reset(seed=0)[0]), fields(noisy, noisy.reset(seed=0)[0])
    for name, level in {"joint_pos": 0.01, "joint_vel": 1, "tilt": 0.03, "angular_velocity": 0.2}.items():
        assert np.abs(observed[name] - expected[name]).max() == pytest.approx(2 * level, rel=0.02)
    np.testing.assert_array_equal(*(fields(env, env.step(zero_actions)[0])["goal_pos"] for env in (clean, noisy)))


@pytest.mark.parametrize(("delay", "fractions"), [(0, [1, 1, 1]), (0.04, [0, 0, 1]), (0.025, [0, 0.75, 1])])
def test_action_delay(make, delay, fractions):
    env = make(LEGGED, action_delay=delay)
    env.reset(seed=0)
    buffers = env.unwrapped.batch.buffers
    start = buffers.state["joint_pos"][0, 7]
    for fraction in fractions:
        env.step(ZERO_ACTION | {"legs": np.full(12, 0.3)})
        assert buffers.drive["target"][0, 7] == pytest.approx(start + fraction * (1.1 - start))


def test_base_height_counts_from_the_rough_ground_under_the_base(make):
    env = make(LEGGED, engine="mujoco", terrain="rough", privileged=True)
    *_, (observation, *_) = run_baseline(env, 1)
    heights, (x, y, z) = generate_rough_field(0.06).heights, env.unwrapped.robot_state["base_pos"]
    assert np.ptp(heights) == pytest.approx(0.06)
    ground_height = ndimage.map_coordinates(heights, [[y / 0.075 + 192], [x / 0.075 + 192]], order=1).item()
    assert fields(env, observation, "privileged")["base_height"] == pytest.approx(z - ground_height)


def test_arm_hint_tracks_goal_while_standing(make, engine):
    errors = [
        step[-1]["ee_position_error"] for step in run_baseline(make(LEGGED, engine=engine, commands={"stand": 1}), 300)
    ]
    assert np.median(errors) < 0.01


@pytest.mark.parametrize("offset", [-0.15, 0.15])
def test_load_estimate_matches_engine_weight_and_centre_of_mass(make, offset):
    dynamics = {"preset": "nominal", "payload": 5, "payload_offset": offset}
    env = make(LEGGED, engine="mujoco", dynamics=dynamics, commands={"stand": 1, "hold": 100})
    *_, _ = run_baseline(env, 350)
    batch = env.unwrapped.batch
    (model, data), state, load = (
        get_mujoco_env(batch),
        batch.buffers.state[0],
        batch.task.env_states["onboard"]["controller"]["load"][0],
    )
    heading = Rotation.from_euler("z", to_rotation(state["base_quat"]).as_euler("xyz")[2])
    centre = heading.inv().apply(data.subtree_com[model.body("trunk").id] - state["base_pos"])
    assert 0.8 * 19.15 < load["weight"] / 9.81 < 19.15  # the legs do not lift themselves
    np.testing.assert_allclose(load["centre"], centre[:2], atol=0.02)


def test_goal_marker_is_rendered_at_goal_position(make):
    env = make(LEGGED, render_mode="rgb_array", commands={"stand": 1})
    *_, (*_, info) = run_baseline(env, 30)
    batch = env.unwrapped.batch
    pos, quat = get_engine_pose(batch, "hand")
    marker = batch.task.get_marker_poses(batch.buffers, 0)[0][0]
    assert np.linalg.norm(pos + to_rotation(quat).apply([0.093575, 0, 0]) - marker) == pytest.approx(
        info["ee_position_error"], abs=1e-5
    )
    red, green, _ = np.moveaxis(env.render().astype(int), -1, 0)
    assert (green > red + 60).sum() > 30


@pytest.mark.parametrize("deviation", [0.1, 1.0])
def test_deviation_bounds_the_goal_orientation(make, deviation):
    commands = {"l": 0.45, "p": 0.3, "y": 0.5, "deviation": deviation}
    envs = make(LEGGED_V1, 64, engine="mujoco", commands=commands)
    envs.reset(seed=0)
    rotations = Rotation.from_quat(envs.unwrapped.batch.task.env_states["path"]["end_quat"], scalar_first=True)
    assert 0.8 * deviation < np.abs(rotations.as_euler("xyz")[:, 2] - 0.5).max() <= deviation


def test_joint_winding_costs_the_offset_beyond_two_radians(make):
    env = make(LEGGED_V1, engine="mujoco", reward_weights={"joint_winding": -2})
    env.reset(seed=0)
    for _ in range(50):
        info = env.step({"arm": np.eye(6, dtype=np.float32)[5], "legs": np.zeros(12, np.float32)})[-1]
    wrist_roll = env.unwrapped.robot_state["joint_pos"][5]
    assert wrist_roll > 2.3 and info["reward/joint_winding"] == pytest.approx(-2 * (wrist_roll - 2), rel=1e-3)
