"""Reads robots from URDF and MJCF, and compares them with other loaders and with hand calculations."""

import json
import math
import re
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import trimesh
from helpers import GO1
from hypothesis import given
from hypothesis import strategies as st
from model_files import (
    DOG_MASS,
    LEGS,
    LIMIT,
    STANCE,
    format_arm,
    format_dog,
    format_joint,
    format_link,
    format_mjcf_dog,
    write_dog,
)
from scipy.spatial.transform import Rotation
from vendor_robots import BULLET_DATA, VENDOR_ROBOTS

from maniploco_envs.inspection import build_task, simulate_standing
from maniploco_envs.math import geometry as g
from maniploco_envs.math import poses
from maniploco_envs.physics.engines import create_engine
from maniploco_envs.physics.pybullet.client import pb, suppress_output
from maniploco_envs.robots import ArmConfig, RobotConfig
from maniploco_envs.robots.catalog import find_example_model, get_quadruped
from maniploco_envs.robots.kinematics import compute_link_poses
from maniploco_envs.robots.serialization import deserialize_quadruped, serialize_quadruped
from maniploco_envs.robots.urdf import read_quadruped
from maniploco_envs.validation import CPU_ENGINES

HEIGHT = 0.4 * math.cos(0.8) + 0.02


def get_link_poses(robot, joint_pos=None):
    joint_pos = robot.default_joint_pos if joint_pos is None else joint_pos
    return dict(zip(robot.link_index, compute_link_poses(robot, g.ZERO, g.IDENTITY, joint_pos), strict=True))


def assert_stands(config):
    task = build_task(config)
    results = [simulate_standing(task, engine) for engine in CPU_ENGINES]
    assert [result.problem for result in results] == [None, None]
    assert results[0].height == pytest.approx(results[1].height, abs=0.01)


def load_in_pybullet(path, robot, joint_pos):
    """Return each link's position by PyBullet's own loader, with the joints of `robot` at `joint_pos`."""
    client, angles = pb.connect(pb.DIRECT), dict(zip(robot.joint_names, joint_pos, strict=True))
    with suppress_output():
        body = pb.loadURDF(str(path), flags=pb.URDF_IGNORE_VISUAL_SHAPES, physicsClientId=client)
    infos = [pb.getJointInfo(body, index, client) for index in range(pb.getNumJoints(body, client))]
    for info in infos:
        if info[1].decode() in angles:
            pb.resetJointState(body, info[0], angles[info[1].decode()], physicsClientId=client)
    positions = {info[12].decode(): pb.getLinkState(body, info[0], 0, 1, client)[4] for info in infos}
    pb.disconnect(client)
    return positions


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", VENDOR_ROBOTS)
def test_vendor_file_weighs_what_it_says_and_stands_on_both_engines(name):
    config = VENDOR_ROBOTS[name]
    text = re.sub("<!--.*?-->", "", config.model.read_text(), flags=re.DOTALL)
    mass = sum(map(float, re.findall(r'<mass\s+value\s*=\s*"([^"]*)"', text)))
    assert get_quadruped(config).robot.total_mass == pytest.approx(mass, abs=1e-4)
    assert_stands(config)


@pytest.mark.parametrize("name", ["go2-z1", "b1-z1", "b1-xarm7", "anymal-kinova"])
def test_registered_robot_stands_on_both_engines(name):
    assert_stands(name)


@pytest.mark.parametrize(
    "axes", [["0 0 1", "0 1 0", "1 1 0", "1 0 0"], ["0 0 1", "0 1 0", "0 -1 0", "1 0 1"] + ["0 1 0"] * 3]
)
def test_arm_about_any_axes_matches_pybullets_loader(tmp_path, axes):
    effector = f"arm{len(axes) - 1}"
    config = write_dog(tmp_path, format_dog(format_arm(axes)), arm=ArmConfig(effector))
    robot = get_quadruped(config).robot
    assert robot.joint_names[: len(axes)] == [f"arm{index}_joint" for index in range(len(axes))]
    joint_pos = np.random.default_rng(0).uniform(-1, 1, len(robot.joints))
    expected, link_poses = load_in_pybullet(config.model, robot, joint_pos), get_link_poses(robot, joint_pos)
    for name in (effector, *LEGS):
        np.testing.assert_allclose(link_poses[name][0], expected[name], atol=1e-6)
    assert_stands(config)


def test_mjcf_matches_mujocos_own_kinematics_and_mass(tmp_path):
    (path := tmp_path / "dog.xml").write_text(format_mjcf_dog())
    config = RobotConfig(path, list(LEGS), STANCE)
    robot, model = get_quadruped(config).robot, mujoco.MjModel.from_xml_path(str(path))
    data, joint_pos = mujoco.MjData(model), np.random.default_rng(0).uniform(-1, 1, 12)
    for name, angle in zip(robot.joint_names, joint_pos, strict=True):
        data.joint(name).qpos = angle
    mujoco.mj_forward(model, data)
    link_poses = get_link_poses(robot, joint_pos)
    for foot in LEGS:
        np.testing.assert_allclose(link_poses[foot][0], data.geom(foot).xpos - (0, 0, 1), atol=1e-9)
    moment = sum(link.inertia.mass * link.inertia.transform(link_poses[link.name]).com for link in robot.links)
    np.testing.assert_allclose(moment / robot.total_mass, data.subtree_com[1] - (0, 0, 1), atol=1e-6)
    assert robot.total_mass == pytest.approx(model.body_mass.sum(), abs=1e-4)
    calf = robot.joints[2]
    assert (calf.effort, calf.armature, calf.damping, calf.friction) == (20, 0.01, 0.5, 0.1)
    assert calf.upper == pytest.approx(math.radians(150))
    assert_stands(config)


def test_attached_arm_keeps_its_mass_and_mount():
    quadruped, alone = get_quadruped("go2-z1"), get_quadruped("go2")
    z1_mass = sum(
        map(float, re.findall(r'<mass value="([^"]*)"', find_example_model("z1_description/urdf/z1.urdf").read_text()))
    )
    assert quadruped.robot.total_mass == pytest.approx(alone.robot.total_mass + z1_mass, abs=1e-4)
    assert quadruped.arm.shoulder == pytest.approx((0.05, 0, 0.06 + 0.0585 + 0.045))
    assert [link.joint.name for link in quadruped.arm.gripper.fingers] == ["jointGripper"]


@pytest.mark.parametrize(
    ("changes", "height"),
    [
        ({"foot_origin": "0 0 -0.01"}, HEIGHT + 0.01 * math.cos(0.8)),
        ({"kind": "continuous", "content": ""}, HEIGHT),
        ({"foot": '<box size="0.04 0.04 0.04"/>'}, HEIGHT - 0.02 + 0.02 * (math.sin(0.8) + math.cos(0.8))),
        ({"foot": '<mesh filename="package://dog/meshes/foot.stl" scale="0.001 0.001 0.001"/>'}, HEIGHT),
        ({"foot": '<mesh filename="../meshes/foot.obj" scale="0.001 0.001 0.001"/>'}, HEIGHT),
        ({"foot": '<mesh filename="$(find dog)/meshes/foot.dae" scale="0.001 0.001 0.001"/>'}, HEIGHT),
        ({"calf_moment": 5e-5}, HEIGHT),
    ],
)
def test_feet_joints_and_meshes_load_as_the_file_says(tmp_path, changes, height):
    for directory in ("meshes", "urdf"):
        (tmp_path / "dog" / directory).mkdir(parents=True)
    for suffix in ("stl", "obj", "dae"):
        trimesh.creation.icosphere(2, radius=20).export(tmp_path / "dog/meshes" / f"foot.{suffix}")
    config = write_dog(tmp_path / "dog/urdf", format_dog(**changes))
    assert get_quadruped(config).standing_height == pytest.approx(height, abs=1e-3)
    assert_stands(config)


def test_omitted_limit_is_zero_and_omitted_inertial_is_massless(tmp_path):
    text = format_dog(format_joint("body", "frame", "fixed", "0 0 0") + '<link name="frame"/>')
    robot = get_quadruped(write_dog(tmp_path, text.replace('lower="-3" ', "", 2))).robot
    assert robot.joint_pos_limits[:3].tolist() == [[0, 3], [0, 3], [-3, 3]]
    assert robot.total_mass == pytest.approx(DOG_MASS)


def test_other_joints_are_held_at_their_defaults_with_their_mass(tmp_path):
    extra = format_link("mast", 1) + format_joint("body", "mast", "revolute", "0 0 0.1", "0 0 1")
    extra += format_link("boom", 1) + format_joint(
        "mast",
        "boom",
        "revolute",
        "0.1 0 0",
        "0 0 1",
        LIMIT + '<mimic joint="mast_joint" multiplier="2" offset="-1.5707963"/>',
    )
    extra += format_link("tip", 2) + format_joint("boom", "tip", "fixed", "0.2 0 0")
    quadruped = get_quadruped(
        write_dog(tmp_path, format_dog(extra), default_joint_pos=STANCE | {"mast_joint": math.pi / 2})
    )
    assert quadruped.held_joints == ("mast_joint", "boom_joint") and quadruped.robot.total_mass == pytest.approx(16)
    # The boom is at (0, 0.1), and points backward, so the tip is at (-0.2, 0.1).
    np.testing.assert_allclose(quadruped.trunk.inertia.com, (-0.4 / 10, 0.3 / 10, 0.4 / 10), atol=1e-7)


def test_read_quadruped_keeps_the_files_arm_and_scales_the_gains():
    path = find_example_model("b1_description/urdf/b1-z1.urdf")
    with pytest.warns(UserWarning, match="'joint1'.* are held"):
        config = read_quadruped(
            path, [f"{side}_foot" for side in ("FR", "FL", "RR", "RL")], (0, 0.8, -1.5), (-0.1, 0, 0.08)
        )
    widowx_mass = GO1.arm.base.mass + sum(link.inertia.mass for link in GO1.arm.links)
    assert get_quadruped(config).robot.total_mass == pytest.approx(
        get_quadruped("b1-z1").robot.total_mass + widowx_mass
    )
    assert_stands(config)


def test_robot_like_the_go1_keeps_its_gains_and_gait():
    feet = [f"{side}_toe" for side in ("FR", "FL", "RR", "RL")]
    quadruped = get_quadruped(read_quadruped(BULLET_DATA / "a1/a1.urdf", feet, (0, 0.75, -1.45), (0.03, 0, 0.057)))
    assert (quadruped.robot.kp == GO1.robot.kp).all() and (quadruped.robot.kd == GO1.robot.kd).all()
    assert quadruped.gait_frequency == 3.125 and quadruped.goal_height == pytest.approx(
        quadruped.standing_height + 0.117
    )


@pytest.mark.parametrize(
    ("dynamics", "expected"), [("", 0.5), ('damping="5"', 0.5 * (1 - math.exp(-1))), ('friction="1"', 0.4)]
)
def test_joint_damping_and_friction_act_on_both_engines(tmp_path, engine, dynamics, expected):
    """A calf in free fall follows a step of 0.5 rad with kp=10, for one time constant of the damping."""
    text = format_dog(content=f"{LIMIT}<dynamics {dynamics}/>")
    task = build_task(
        write_dog(tmp_path, text, kp=10, kd={".*": 0.1, "fr_calf_joint": 0.8 * ("damping" not in dynamics) + 0.01})
    )
    physics = create_engine(engine, task.scene, 1, 1)
    setup, default = physics.buffers.setup, task.scene.robot.default_joint_pos
    setup["base_pos"], setup["base_quat"], setup["joint_pos"] = (0, 0, 10), g.IDENTITY, default
    task.write_link_inertias(physics.buffers, task.all_env_ids)
    physics.reset(task.all_env_ids)
    physics.buffers.drive["target"] = default + 0.5 * np.eye(12)[2]
    for _ in range(25):
        physics.step()
    physics.close()
    assert physics.buffers.state["joint_pos"][0, 2] - default[2] == pytest.approx(expected, abs=0.025)


def test_every_default_can_be_set(tmp_path):
    settings = {"gait_frequency": 2.0, "swing_height": 0.1, "goal_height": 0.5, "fallen_height": 0.1}
    settings["body_box"] = ((-0.1, -0.1, -math.inf), (0.1, 0.1, 0.0))
    arm = ArmConfig("arm3", kp=7, velocity_limit={"arm0_joint": 1})
    config = write_dog(
        tmp_path,
        format_dog(format_arm(["0 0 1"] + ["0 1 0"] * 3)),
        arm=arm,
        kp={".*_(hip|thigh|calf)_joint": 30, ".*_calf_joint": 40},
        action_scale=0.3,
        commands={"l": [0.1, 0.3]},
        dynamics={"payload": [0, 1]},
        symmetry={"fr_hip_joint": ("fl_hip_joint", -1)},
        **settings,
    )
    task = build_task(config)
    assert {name: getattr(task.quadruped, name) for name in settings} == settings
    assert task.scene.robot.kp.tolist() == [7] * 4 + [30, 30, 40] * 4
    assert task.action_scales["legs"] == [0.3] * 12 and task.action_scales["arm"][0] == pytest.approx(0.85 / 50)
    assert task.constants.ranges[["l", "payload"]][0].tolist()[0].tolist() == [0.1, 0.3]
    assert task.constants.ranges["payload"].tolist() == [[0, 1]]
    assert task.mirrors["legs"].indices[[0, 3]].tolist() == [3, 0] and task.mirrors["legs"].signs[0] == -1


def test_feet_in_any_order_give_the_standard_one(tmp_path):
    quadruped = get_quadruped(write_dog(tmp_path, feet=["rl", "rr", "fl", "fr"]))
    assert [leg[-1].name for leg in quadruped.legs] == list(LEGS)


def test_missing_visual_mesh_and_missing_trunk_collider_are_warnings(tmp_path):
    visual = '<visual><geometry><mesh filename="package://dog/body.dae"/></geometry></visual>'
    text = format_dog().replace("</inertial>", f"</inertial>{visual}", 1).replace("0.4 0.1 0.1", "0.001 0.001 0.001")
    with pytest.warns(UserWarning) as caught:
        trunk = get_quadruped(write_dog(tmp_path, text)).trunk
    assert ["body.dae" in str(caught[0].message), "no collider of its size" in str(caught[1].message)] == [True, True]
    assert trunk.colliders[-1].size[:2] == pytest.approx((0.38, 0.1))


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("</robot>", "", {}, "invalid XML.*line"),
        ("robot", "sdf", {}, "root element is <sdf>"),
        ("</robot>", "<xacro:leg/></robot>", {}, "xacro"),
        ('<mass value="0.85"/>', "", {}, "link 'fr_thigh'.*mass"),
        ('<mass value="0.85"/>', '<mass value="-1"/>', {}, "link 'fr_thigh' has the mass -1"),
        ('<mass value="0.85"/>', '<mass value="nan"/>', {}, "link 'fr_thigh' has <mass value='nan'>"),
        ('ixx="0.05"', 'ixx="-0.05"', {}, "link 'body' has the negative principal moment"),
        ('ixx="0.05"', 'ixx="inf"', {}, "link 'body'"),
        ('effort="30"', 'effort="0"', {}, "joint 'fr_hip_joint' of a leg has effort=\"0\""),
        ('velocity="20"', 'velocity="-1"', {}, "joint 'fr_hip_joint' has velocity=-1"),
        ('lower="-3"', 'lower="4"', {}, "joint 'fr_hip_joint' has the limits lower=4"),
        ('axis xyz="1 0 0"', 'axis xyz="0 0 0"', {}, "joint 'fr_hip_joint' has an axis that is zero"),
        ('radius="0.02"', 'radius="-0.02"', {}, "sphere of the link 'fr'"),
        (
            '<sphere radius="0.02"/>',
            '<mesh filename="toe.stl"/>',
            {},
            "collision mesh of the link 'fr' was not found: toe.stl",
        ),
        (
            '<sphere radius="0.02"/>',
            '<mesh filename="dog.urdf"/>',
            {},
            "collision mesh .* of the link 'fr' cannot be read",
        ),
        ('<parent link="body"/>', '<parent link="fr_calf"/>', {}, "form a loop"),
        ('type="revolute"', 'type="prismatic"', {}, "'fr_hip_joint' of a leg is prismatic"),
        ("", "", {"feet": ["fr", "fl", "rr", "rl_"]}, "did you mean 'rl'"),
        ("", "", {"feet": ["fr", "fl", "rr"]}, "4 different links"),
        ("", "", {"default_joint_pos": {"thigh": 0.8}}, "pattern 'thigh' matches no whole joint name"),
        ("", "", {"default_joint_pos": {"*thigh*": 0.8}}, "not a regular expression"),
        ("", "", {"default_joint_pos": {"fr_thigh_joint": 4}}, "default_joint_pos of 'fr_thigh_joint' must be between"),
        ("", "", {"default_joint_pos": {"f._hip_joint": 0.1, ".r_hip_joint": 0.2}}, "give 'fr_hip_joint' different"),
        ("", "", {"default_joint_pos": {".*thigh.*": 2.8}}, "feet must lie under the trunk"),
        ("", "", {"gait_frequency": 0}, "gait_frequency must be between"),
        ("", "", {"arm": ArmConfig("fr_calf")}, "an arm needs 4 to 7 joints"),
    ],
)
def test_defect_is_refused_by_name(tmp_path, old, new, settings, message):
    with pytest.raises(ValueError, match=message):
        get_quadruped(write_dog(tmp_path, format_dog().replace(old, new, 1 if old != "robot" else 2), **settings))


def test_controller_and_jobs_refuse_an_unsuitable_robot(make):
    with pytest.raises(ValueError, match="controller='observe' needs legs of 3 joints"):
        make("maniploco/WholeBodyTracking-v0", robot=VENDOR_ROBOTS["solo_description/robots/solo.urdf"])
    with pytest.raises(ValueError, match="robot 'go2' has none"):
        make("maniploco/LeggedPick-v1", robot="go2")


def test_serialized_robot_has_the_same_parameters():
    quadruped = get_quadruped("anymal-kinova")
    restored = deserialize_quadruped(json.loads(json.dumps(serialize_quadruped(quadruped), allow_nan=False)))
    assert build_task(restored).robot_params == build_task(replace(quadruped)).robot_params


@given(
    st.tuples(st.floats(-3, 3), st.sampled_from([-math.pi / 2, math.pi / 2]) | st.floats(-1.5, 1.5), st.floats(-3, 3))
)
def test_rpy_round_trip_holds_at_the_poles(rpy):
    rotation = Rotation.from_euler("xyz", poses.compute_rpy(g.from_rpy(*rpy)))
    assert (rotation * Rotation.from_euler("xyz", rpy).inv()).magnitude() < 1e-9
