"""The legged tasks, training and deployment on robots with another arm, or with none."""

import json
from dataclasses import replace

import imageio.v3 as imageio
import numpy as np
import pytest
from helpers import LEGGED_V1, fields
from model_files import write_dog
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import maniploco_agents
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_envs.commanding.wrappers import Commanded
from maniploco_envs.deployment.policy import ExportedPolicy
from maniploco_envs.deployment.quadruped import QuadrupedController
from maniploco_envs.robots import catalog
from maniploco_envs.robots.kinematics import allocate_jacobian, compute_tip_pose

ARM_JOINT_COUNTS = {"go2-z1": 6, "b1-xarm7": 7, "go2": 0}


@pytest.mark.parametrize(
    ("robot", "engine"), [("go2-z1", "pybullet"), ("b1-xarm7", "pybullet"), ("b1-z1", "mujoco"), ("go2", "mujoco")]
)
def test_controller_tracks_commands(make, robot, engine):
    envs = make(LEGGED_V1, 3, engine=engine, robot=robot, controller="residual", commands={"vx": 0.5, "stand": 0})
    observation, _ = envs.reset(seed=0)
    assert observation in envs.observation_space
    action, rows = {name: np.zeros(space.shape) for name, space in envs.action_space.items()}, []
    for _ in range(150):
        _, _, terminated, _, info = envs.step(action)
        rows.append([info["vx_error"], info.get("ee_position_error", np.zeros(3)), terminated, info["bad_contact"]])
    assert (np.mean(rows, axis=(0, 2)) <= (0.2, 0.06, 0, 0.05)).all()
    assert ("arm" in action) == ("ee_position_error" in info) == (robot != "go2")


@pytest.mark.parametrize("robot", ["go2-z1", "b1-xarm7"])
def test_goals_within_the_arms_length_are_reachable(make, robot):
    """SciPy's optimizer, from several starts, finds joint angles for each path's end."""
    envs = make(LEGGED_V1, 12, engine="mujoco", robot=robot, controller="residual", commands={"l": [0.3, 0.6]})
    envs.reset(seed=0)
    task, generator = envs.unwrapped.batch.task, np.random.default_rng(0)
    params = task.robot_params[0]
    chain, size = params["arm"], params["arm"]["size"]
    bounds = chain["lower"][:size], chain["upper"][:size]
    origin = np.array([*params["mount"][:2], params["goal_height"] - params["standing_height"]])
    for path in task.env_states["path"]:
        length, elevation, azimuth = path["end"]
        goal = origin + Rotation.from_euler("ZY", (azimuth, -elevation)).apply((length, 0, 0))

        def compute_errors(angles, goal=goal, path=path):
            pos, quat = compute_tip_pose(chain, angles, allocate_jacobian())
            rotations = Rotation.from_quat([quat, path["end_quat"]], scalar_first=True)
            return np.concatenate([pos - goal, 0.2 * (rotations[0] * rotations[1].inv()).as_rotvec()])

        starts = [params["default"][:size], *generator.uniform(*bounds, (8, size))]
        assert any(
            np.linalg.norm(least_squares(compute_errors, start, bounds=bounds, max_nfev=25).fun) < 0.03
            for start in starts
        )


@pytest.mark.parametrize("robot", ARM_JOINT_COUNTS)
def test_robot_trains_scores_and_deploys_without_its_files(cli, tiny, tmp_path, make, monkeypatch, robot):
    run, path, arm_joint_count = tiny[-1], tmp_path / "policy.onnx", ARM_JOINT_COUNTS[robot]
    assert cli("train", "wholebody", "--engine", "mujoco", *tiny, "--steps", 32, "--env", f"robot={robot}")[0] == 0
    scores = json.loads(cli("eval", run, "--episodes", 1, "--json", "--env", "max_episode_steps=5")[1])
    assert ("ee_position_error" in scores) == bool(arm_joint_count)
    assert cli("export", run, "--out", path)[0] == 0
    env, agent = make(LEGGED_V1, engine="mujoco", robot=robot), maniploco_agents.load(run)
    observation, _ = env.reset(seed=0)
    assert fields(env, observation)["joint_pos"].shape == (12 + arm_joint_count,)

    monkeypatch.delitem(catalog.ROBOTS, robot)
    policy = ExportedPolicy(path)
    policy.task.observation_buffer[:] = env.unwrapped.batch.task.observation_buffer
    expected = np.concatenate(list(agent.predict(observation, deterministic=True)[0].values()))
    np.testing.assert_allclose(policy.compute_action(True), expected, atol=1e-5)
    assert list(QuadrupedController(policy).joint_names) == env.unwrapped.robot.joint_names


def test_commands_drive_a_robot_without_an_arm(make):
    controller = maniploco_agents.load("controller")
    with pytest.raises(ValueError, match="tracking policy for this robot"):
        Commanded(make(LEGGED_V1, engine="mujoco", robot="go2"), maniploco_agents.load("wholebody"))
    controller = type(controller)(replace(controller.config, env={"robot": "go2"}))
    env = Commanded(make(LEGGED_V1, engine="mujoco", robot="go2", dynamics="nominal"), controller)
    env.reset(seed=0)
    for _ in range(100):
        env.step({"vx": 0.5})
    assert 0.6 < np.hypot(*env.unwrapped.robot_state["base_pos"][:2]) < 1.1
    with pytest.raises(ValueError, match="'position' is for the hand"):
        env.step({"position": (0.3, 0, 0)})


def test_pick_script_lifts_the_cup_with_a_hinged_jaw(engine):
    assert maniploco_agents.evaluate("legged-pick", 2, 0, engine=engine, robot="go2-z1")["success"] == 1


@pytest.mark.parametrize("robot", ["b1-xarm7", "go2"])
def test_stock_ppo_and_the_controller_baseline_fit_the_robot(cli, tmp_path, robot):
    (config := tmp_path / "ppo.toml").write_text(
        'num_envs = 2\n[settings]\nn_steps = 8\nbatch_size = 16\nignored_inputs = ["clock"]'
    )
    options = ("--engine", "mujoco", "--env", f"robot={robot}", "max_episode_steps=5")
    assert (
        cli(
            "train",
            "wholebody",
            "--algo",
            "ppo",
            "--config",
            config,
            "--steps",
            16,
            "--out",
            tmp_path / "run",
            *options,
        )[0]
        == 0
    )
    checkpoint, count = Checkpoint.read(tmp_path / "run/checkpoint.safetensors"), ARM_JOINT_COUNTS[robot]
    proprioception_width = 13 + 3 * (12 + count) + count
    assert checkpoint.notes["ignored_columns"][0] % proprioception_width == 2  # after the speed commands
    assert cli("eval", "controller", "--episodes", 1, *options)[0] == 0


def test_check_robot_reports_and_draws(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalog.ROBOTS, "weak", write_dog(tmp_path, effort_limit=0.5))
    status, output, _ = cli("check-robot", "go1")
    assert status == 0 and "14.151 kg" in output and "widow_waist" in output and output.count("stands;") == 2
    assert imageio.imread("go1.png").std() > 10
    assert "exists" in cli("check-robot", "go1")[2]
    status, output, _ = cli("check-robot", "weak")
    assert status == 1 and output.count("at their torque limits") == 2
