"""Rotations against SciPy, kinematics against finite differences, and the sampler against its distributions."""

import numpy as np
import pytest
from helpers import GO1
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.transform import Rotation, Slerp

from maniploco_envs.math import geometry as g
from maniploco_envs.math import random
from maniploco_envs.robots.husky import HUSKY_UR5
from maniploco_envs.robots.inertia_kernels import diagonalize_tensor
from maniploco_envs.robots.kinematics import allocate_jacobian, compute_tip_pose, make_chain, step_inverse_kinematics
from maniploco_envs.robots.model import Inertia, box

angles = st.floats(-3.1, 3.1)
rpys = st.tuples(angles, st.floats(-1.5, 1.5), angles)
vectors = st.tuples(angles, angles, angles)
joint_angles = st.lists(st.floats(-1.5, 1.5), min_size=6, max_size=6).map(np.array)
arms = st.sampled_from([make_chain(robot, "hand", (0.1, 0.0, 0.1)) for robot in (GO1.robot, HUSKY_UR5.robot)])


def to_rotation(quat):
    return Rotation.from_quat(quat, scalar_first=True)


@given(rpys, rpys, vectors, st.floats(0, 1))
def test_rotations_match_scipy(first, second, vector, fraction):
    a, b = Rotation.from_euler("xyz", first), Rotation.from_euler("xyz", second)
    p, q = g.from_rpy(*first), g.from_rpy(*second)
    np.testing.assert_allclose(g.to_rpy(p), first, atol=1e-9)
    np.testing.assert_allclose(g.rotate(g.multiply(p, q), vector), (a * b).apply(vector), atol=1e-9)
    np.testing.assert_allclose(g.quat_rotate_inverse(p, vector), a.inv().apply(vector), atol=1e-9)
    np.testing.assert_allclose(g.compute_rotation_error(p, q), (b * a.inv()).as_rotvec(), atol=1e-9)
    assert to_rotation(g.slerp(p, q, fraction)).approx_equal(Slerp([0, 1], Rotation.concatenate([a, b]))(fraction))
    np.testing.assert_allclose(g.from_spherical(g.to_spherical(vector)), vector, atol=1e-9)


@given(arms, joint_angles)
def test_jacobian_matches_finite_differences(chain, joints):
    jacobian = allocate_jacobian()
    pos, quat = compute_tip_pose(chain, joints, jacobian)
    for joint, perturbation in enumerate(np.eye(6) * 1e-6):
        perturbed_pos, perturbed_quat = compute_tip_pose(chain, joints + perturbation, allocate_jacobian())
        change = [
            *np.subtract(perturbed_pos, pos),
            *(to_rotation(perturbed_quat) * to_rotation(quat).inv()).as_rotvec(),
        ]
        np.testing.assert_allclose(jacobian[joint], np.array(change) / 1e-6, atol=1e-4)


@given(arms, joint_angles, vectors, rpys)
def test_inverse_kinematics_respects_position_and_speed_limits(chain, joints, target, rpy):
    for _ in range(30):
        before = joints.copy()
        step_inverse_kinematics(chain, joints, target, g.from_rpy(*rpy), 0.3, 0.01, 0.1)
        assert (np.abs(joints - before) <= 0.1 * np.pi + 1e-9).all()
        assert (chain["lower"][:6] - 1e-9 <= joints).all() and (joints <= chain["upper"][:6] + 1e-9).all()


@given(arms, joint_angles)
def test_inverse_kinematics_finds_a_nearby_pose(chain, joints):
    pos, quat = compute_tip_pose(chain, joints, allocate_jacobian())
    joints += 0.05
    errors = [step_inverse_kinematics(chain, joints, pos, quat, 0.3, 0.01, 0.1) for _ in range(60)]
    assert errors[-1] < (1e-3, 1e-2)


def test_sum_of_two_half_box_inertias_equals_full_box():
    halves = [Inertia.solid(1.0, box((0.2, 0.3, 0.4), (x, 0.5, 0.0))) for x in (-0.1, 0.1)]
    whole = halves[0] + halves[1]
    np.testing.assert_allclose(whole.com, [0, 0.5, 0], atol=1e-12)
    np.testing.assert_allclose(whole.tensor, np.diag([0.25, 0.32, 0.25]) * 2 / 12, atol=1e-12)
    skewed = whole + Inertia.point(1.0, (0.3, 0.1, 0.2))
    moments, axes = skewed.principal
    matrix = to_rotation(axes).as_matrix()
    np.testing.assert_allclose(matrix @ np.diag(moments) @ matrix.T, skewed.tensor, atol=1e-12)


def test_samples_are_uniform():
    rng_state = np.zeros(1, np.uint64)
    assert (
        stats.kstest([random.sample_uniform(rng_state, 2.0, 5.0) for _ in range(4000)], stats.uniform(2, 3).cdf).pvalue
        > 0.01
    )
    rotations = to_rotation([random.sample_rotation(rng_state) for _ in range(4000)])
    assert stats.kstest(rotations.magnitude(), lambda angle: (angle - np.sin(angle)) / np.pi).pvalue > 0.01
    assert rotations.as_matrix().mean(0) == pytest.approx(np.zeros((3, 3)), abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_compiled_principal_axes_rebuild_the_tensor(seed):
    factor = np.random.default_rng(seed).normal(size=(3, 3))
    tensor = factor @ factor.T if seed else np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 3]])  # with equal moments
    moments, axes = diagonalize_tensor(tensor.copy())
    rotation = Rotation.from_quat(axes, scalar_first=True).as_matrix()
    np.testing.assert_allclose(rotation @ np.diag(moments) @ rotation.T, tensor, atol=1e-12)
