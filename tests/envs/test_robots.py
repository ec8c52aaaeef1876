"""The simulated robots match their descriptions. Expected values are the manufacturers', from docs/robots.md."""

import mujoco
import numpy as np
import pytest
from helpers import (
    GO1,
    HUSKY,
    LEGGED,
    compute_baseline_action,
    enable_hints,
    get_engine_pose,
    get_mujoco_env,
    sample_saturated_action,
)
from scipy.spatial.transform import Rotation

import maniploco_envs
from maniploco_envs.math import geometry as g
from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.robots.husky import HUSKY_UR5
from maniploco_envs.robots.kinematics import allocate_jacobian, compute_link_poses, compute_tip_pose, make_chain


def get_mass_matrix(batch):
    """Return the robot's total mass, and the joints' block of its mass matrix without armature."""
    joints = len(batch.task.scene.robot.joints)
    if batch.options.engine == "pybullet":
        angles = batch.buffers.state["joint_pos"][0].tolist()
        matrix = np.array(pb.calculateMassMatrix(0, angles, physicsClientId=batch.physics.clients[0]))
        return matrix[3, 3], matrix[6:, 6:]
    model, data = get_mujoco_env(batch)
    matrix = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, matrix)
    return matrix[0, 0], (matrix - np.diag(model.dof_armature))[6 : 6 + joints, 6 : 6 + joints]


def test_go1_matches_its_data():
    robot = GO1.robot
    poses = compute_link_poses(robot, g.ZERO, g.IDENTITY, robot.get_joint_values("default"))
    masses = np.array([link.inertia.mass for link in robot.links])
    centres = [g.add(p, g.rotate(q, g.vec(link.inertia.com))) for link, (p, q) in zip(robot.links, poses, strict=True)]
    assert masses.sum() == pytest.approx(14.150879)
    np.testing.assert_allclose(masses @ centres / masses.sum(), [0.0152, 0.0009, 0.0214], atol=1e-4)
    np.testing.assert_allclose(poses[robot.link_index["FR_foot"]][0], [0.1725, -0.1574, -0.3018], atol=1e-4)
    np.testing.assert_allclose(poses[robot.link_index["RL_foot"]][0], [-0.2037, 0.1574, -0.3018], atol=1e-4)
    hand = compute_tip_pose(make_chain(robot, "hand", GO1.arm.hand_point), np.zeros(6), allocate_jacobian())[0]
    np.testing.assert_allclose(hand, [0.488325, 0, 0.41765])
    assert robot.get_joint_values("effort").tolist() == [4.1, 8.2, 8.2, 2, 4.1, 1] + [23.7, 23.7, 35.55] * 4
    leg_limits = [(joint.lower, joint.upper, joint.speed) for joint in robot.joints[6:]]
    assert leg_limits == [(-0.863, 0.863, 30.1), (-0.686, 4.501, 30.1), (-2.818, -0.888, 20.06)] * 4


def test_ur5_matches_its_denavit_hartenberg_table():
    chain = make_chain(HUSKY_UR5.robot, "wrist_3")
    table = [(0, 0.089159, 90), (-0.425, 0, 0), (-0.39225, 0, 0), (0, 0.10915, 90), (0, 0.09465, -90), (0, 0.0823, 0)]
    for angles in np.random.default_rng(0).uniform(-3, 3, (5, 6)):
        pos = np.array([0.125, -0.15, 0.36])
        rotation = Rotation.from_euler("xyz", [0, 0.785, -1.57]) * Rotation.from_euler("z", np.pi)
        for angle, (a, d, alpha) in zip(angles, table, strict=True):
            rotation = rotation * Rotation.from_euler("z", angle)
            pos += rotation.apply([a, 0, d])
            rotation = rotation * Rotation.from_euler("x", alpha, degrees=True)
        tip, quat = compute_tip_pose(chain, angles, allocate_jacobian())
        np.testing.assert_allclose(tip, pos, atol=1e-9)
        assert (Rotation.from_quat(quat, scalar_first=True) * rotation.inv()).magnitude() < 1e-9


def test_engines_agree_on_masses_and_inertias(make, task):
    results = []
    for engine in ("pybullet", "mujoco"):
        env = make(maniploco_envs.TASKS[task].id, engine=engine)
        env.reset(seed=3)
        results.append(get_mass_matrix(env.unwrapped.batch))
    assert results[0][0] == pytest.approx(results[1][0])
    np.testing.assert_allclose(results[0][1], results[1][1], atol=1e-5)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "expected"),
    [
        (LEGGED, {"dynamics": "nominal"}, 14.150879),
        (LEGGED, {"dynamics": {"payload": 2, "hand_payload": 0.25}}, 16.400879),
        (HUSKY, {}, 48.39054 + 0.342 + 4 * 2.637 + 2 * (4 + 17.0489 + 2.3 + 0.65)),
    ],
)
def test_total_mass(make, engine, env_id, kwargs, expected):
    env = make(env_id, engine=engine, **kwargs)
    env.reset(seed=0)
    assert get_mass_matrix(env.unwrapped.batch)[0] == pytest.approx(expected)


def test_state_matches_engine_pose_and_finite_difference_velocities(make_task, task):
    env = make_task(physics_rate=1000, **enable_hints(task))
    observation, _ = env.reset(seed=0)
    batch, history = env.unwrapped.batch, []
    robot, state = batch.task.scene.robot, batch.buffers.state[0]
    for _ in range(20):
        observation, *_ = env.step(compute_baseline_action(observation))
        history.append(batch.buffers.state[0].copy())
    poses = compute_link_poses(robot, g.vec(state["base_pos"]), g.quat(state["base_quat"]), state["joint_pos"])
    for link, (pos, quat) in zip(robot.links, poses, strict=True):
        if link.joint:
            engine_pos, engine_quat = get_engine_pose(batch, link.name)
            np.testing.assert_allclose(pos, engine_pos, atol=1e-5)
            assert abs(np.dot(quat, engine_quat)) == pytest.approx(1)
    history, dt = np.array(history), 1 / batch.task.scene.control_rate
    displacement = history["base_pos"][-1] - history["base_pos"][0]
    assert np.linalg.norm(np.trapezoid(history["base_lin_vel"], dx=dt, axis=0) - displacement) < 0.15 * np.linalg.norm(
        displacement
    )
    rotations = Rotation.from_quat(history["base_quat"], scalar_first=True)
    angular_velocity = (rotations[1:] * rotations[:-1].inv()).as_rotvec() / dt
    assert (
        np.corrcoef(angular_velocity.ravel(), (history["base_ang_vel"][1:] + history["base_ang_vel"][:-1]).ravel())[
            0, 1
        ]
        > 0.85
    )


def test_free_fall(make_task):
    env = make_task()
    env.reset(seed=0)
    batch = env.unwrapped.batch
    batch.buffers.setup["base_pos"][0, 2] = 10
    batch.physics.reset(batch.all_env_ids)
    is_position_controlled = batch.task.scene.robot.get_joint_values("kp") > 0
    batch.buffers.drive["target"] = batch.buffers.setup["joint_pos"] * is_position_controlled
    for _ in range(batch.task.scene.control_rate):
        batch.physics.step()
    assert batch.buffers.state["base_lin_vel"][0, 2] == pytest.approx(-9.81, abs=0.02)
    assert not batch.buffers.state["contact_force"][0, :2].any()


def test_torques_and_joint_positions_stay_within_limits(make_task):
    env, generator = make_task(2, num_workers=1), np.random.default_rng(0)
    env.reset(seed=0)
    robot, state, peak = env.batch.task.scene.robot, env.batch.buffers.state, 0
    for step in range(120):
        if step % 40 == 0 or step > 80:
            action = sample_saturated_action(env.action_space, generator)
        env.step(action)
        peak = np.maximum(peak, np.abs(state["joint_torque"]).max(0) / robot.get_joint_values("effort"))
        assert (state["joint_pos"] > robot.get_joint_values("lower") - 0.3).all()  # an impact: 30 rad/s for two steps
        assert (state["joint_pos"] < robot.get_joint_values("upper") + 0.3).all()
    assert peak.max() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("env_id", "height", "max_deflection"), [(LEGGED, 0.3218, 0.025), (HUSKY, 0.13228, 0.002)])
def test_standing_height(make, engine, env_id, height, max_deflection):
    env = make(env_id.replace("-v0", "Flat-v0"), engine=engine, **({"dynamics": "nominal"} if env_id == LEGGED else {}))
    env.reset(seed=0)
    for _ in range(100):
        env.step(np.zeros(env.action_space.shape))
    state = env.unwrapped.batch.buffers.state[0]
    assert height - max_deflection < state["base_pos"][2] < height + 1e-4
    if env_id == LEGGED:
        assert state["contact_force"][:4].sum() == pytest.approx(14.150879 * 9.81, rel=0.03)


@pytest.mark.parametrize(("gains", "kp"), [("default", 100), ("paper", 5), ({"arm_kp": 30}, 30)])
def test_pd_torque_is_gain_times_strength_times_error(make, engine, gains, kp):
    env = make(
        LEGGED.replace("-v0", "Flat-v0"),
        engine=engine,
        gains=gains,
        dynamics={"preset": "nominal", "arm_strength": 1.25},
    )
    env.reset(seed=0)
    for _ in range(200):
        env.step(np.zeros(18))
    buffers = env.unwrapped.batch.buffers
    error = buffers.drive["target"][0, 1] - buffers.state["joint_pos"][0, 1]
    assert buffers.state["joint_torque"][0, 1] == pytest.approx(1.25 * kp * error, rel=0.05)
    assert abs(error) > 0.005


def test_arm_pd_loop_is_stable_in_any_pose_at_max_test_strength(make):
    env = make(LEGGED, engine="mujoco", dynamics="nominal")
    env.reset(seed=0)
    (model, data), robot = get_mujoco_env(env.unwrapped.batch), env.unwrapped.batch.task.scene.robot
    kp, kd, lower, upper = (robot.get_joint_values(name) for name in ("kp", "kd", "lower", "upper"))
    inertia, dt = np.zeros((model.nv, model.nv)), 1 / 200
    for data.qpos[7:13] in np.random.default_rng(0).uniform(lower[:6], upper[:6], (1000, 6)):
        mujoco.mj_forward(model, data)
        mujoco.mj_fullM(model, data, inertia)
        gain = 1.4 * dt * (kd + kp * dt / 2)[:6] * np.linalg.inv(inertia)[6:12, 6:12]
        assert np.linalg.eigvals(gain).real.max() < 2  # past 2, semi-implicit Euler oscillates at half its rate
