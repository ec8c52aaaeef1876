"""Both engines simulate a user-defined scene equally, and an invalid scene raises ValueError."""

import mujoco
import numpy as np
import pytest
from helpers import LEGGED_V1

from maniploco_envs.physics.engines import create_engine
from maniploco_envs.physics.mujoco.model import build_model
from maniploco_envs.physics.pd_stability import stabilize_scene
from maniploco_envs.physics.scene import GROUND, Contact, Scene
from maniploco_envs.robots.dynamics import compute_mass_matrix
from maniploco_envs.robots.model import Inertia, Joint, Link, Robot, Z, box
from maniploco_envs.tasks.wholebody.task import WholeBodyOptions, WholeBodyTracking
from maniploco_envs.terrains.ground import FIELD
from maniploco_envs.terrains.height_field import HeightField
from maniploco_envs.terrains.terrain import Terrain, Variant


def build_scene(kp=1.0, kd=0.1, control_rate=50, **kwargs):
    """A 0.2 m cube with a rotor on top."""
    cube = box((0.2, 0.2, 0.2))
    joint = Joint("rotor", Z, 10.0, 10.0, kp=kp, kd=kd)
    links = (
        Link("cube", Inertia.solid(50, cube), colliders=(cube,)),
        Link("rotor", Inertia.solid(1, cube), "cube", (0.0, 0.0, 0.2), joint=joint),
    )
    return Scene(Robot(links), (Contact(None, ("cube",), (GROUND,)),), control_rate, 200, **kwargs)


def simulate(engine, scene, height, target, step_count):
    physics = create_engine(engine, scene, 1, 1)
    setup, drive, state = physics.buffers
    setup["base_pos"], setup["base_quat"], drive["target"] = (0, 0, height), (1, 0, 0, 0), target
    physics.reset(np.arange(1))
    for _ in range(step_count):
        physics.step()
    physics.close()
    return state[0]


def test_motor_without_damping_oscillates_at_its_natural_frequency(engine):
    frequency = np.sqrt(1.0 / (0.08 / 12))  # kp over the rotor's moment of inertia
    state = simulate(engine, build_scene(kd=0.0), 0.1, 0.5, 10)
    assert state["joint_pos"][0] == pytest.approx(0.5 * (1 - np.cos(frequency * 0.2)), abs=0.04)


@pytest.mark.parametrize(("plateau", "rest"), [(0.3, 0.0), (0.01, 0.0), (-0.2, 0.5), (0.4, 0.4)])
def test_height_field_preserves_absolute_heights(engine, plateau, rest):
    heights = np.full((41, 41), rest)
    heights[10:31, 10:31] = plateau
    terrain = Terrain((Variant(FIELD, field=HeightField(heights, 0.075)),))
    state = simulate(engine, build_scene(terrain=terrain), plateau + 0.105, 0, 25)
    assert state["base_pos"][2] == pytest.approx(plateau + 0.1, abs=0.004)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: build_scene(control_rate=60), "multiple of control_rate=60"),
        (lambda: build_scene(control_rate=400), "multiple of control_rate=400"),
        (lambda: build_scene(kp=0.0, kd=0.0), "'rotor' has kp=0.0 and kd=0.0"),
        (lambda: build_scene(kd=np.nan), "kd=nan"),
    ],
)
def test_invalid_scene_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_mass_matrix_matches_mujoco():
    scene = WholeBodyTracking(WholeBodyOptions(), 1).scene
    model = build_model(scene, ())[0]
    data = mujoco.MjData(model)
    data.qpos[7:] = scene.robot.get_joint_values("default")
    mujoco.mj_forward(model, data)
    expected = np.zeros((model.nv, model.nv))
    for unit, column in zip(np.eye(model.nv), expected, strict=True):
        mujoco.mj_mulM(model, data, column, unit)
    np.testing.assert_allclose(compute_mass_matrix(scene.robot, scene.robot.default_joint_pos), expected, atol=1e-6)


def test_pybullet_subdivides_its_step_for_gains_that_would_be_unstable(make):
    critical_kd = 2 * 200 / (12 / 0.08 + 12 / 4)  # 2 · rate over the sum of the two inverse moments of inertia
    for factor, rate in ((0.95, 200), (1.05, 400), (2.5, 600)):
        scene = build_scene(kd=factor * critical_kd)
        assert stabilize_scene(scene).physics_rate == rate
        assert abs(simulate("pybullet", scene, 0.1, 0.5, 25)["joint_vel"][0]) < 0.5
    with pytest.raises(ValueError, match=r"calf.* is unstable with kp=50 and kd=300"):
        make(LEGGED_V1, gains={"leg_kd": 300})
