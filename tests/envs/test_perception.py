"""The pose estimator, its training, and the Husky picking by camera."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import HUSKY, actions, fields, is_equal, row

import maniploco_agents
from maniploco_agents.pose_estimation import scoring, training
from maniploco_agents.pose_estimation.network import UNet
from maniploco_agents.pose_estimation.shapes import compute_keypoint_labels
from maniploco_envs.math import geometry as g
from maniploco_envs.perception import estimator
from maniploco_envs.perception.estimator import Detection, load_estimator, register_estimator
from maniploco_envs.perception.kalman_filter import PositionKalmanFilter
from maniploco_envs.robots.husky_cameras import WRIST
from maniploco_envs.tasks.husky.options import NAMES


class SwitchableEstimator:
    """The shipped estimator, which returns None while `is_disabled` is set."""

    is_disabled = False

    def __init__(self):
        self.inner = load_estimator()

    def estimate(self, *args):
        return None if self.is_disabled else self.inner.estimate(*args)


@pytest.fixture
def switchable_estimator(monkeypatch):
    monkeypatch.setattr(estimator, "ESTIMATORS", {})
    register_estimator("switchable", lambda instance=SwitchableEstimator(): instance)  # noqa: B008
    return load_estimator("switchable")


def get_true_position(env):
    return env.unwrapped.batch.task.env_states["sensors"]["object_in_base"][0]


def test_the_shipped_estimator_is_within_2_cm_on_unseen_frames():
    trials = scoring.trials(load_estimator(), 42, seed=123)
    scores = scoring.summarise_trials([trial for trial in trials if trial.distance < 1.5 and trial.visible > 0.5])
    assert scores["frames"] > 20 and scores["median_error"] < 0.02 and scores["detection_rate"] > 0.85


def test_estimator_returns_none_without_object():
    shipped = load_estimator()
    for image in (np.zeros((1, 1, 3), np.uint8), np.random.default_rng(0).integers(256, size=(90, 70, 3), dtype="u1")):
        assert all(shipped.estimate(image, WRIST.intrinsics, name) is None for name in NAMES)
    assert (
        scoring.summarise_trials(list(scoring.trials(shipped, 28, 123, wrist=True, absent=True)))["detection_rate"]
        < 0.1
    )
    with pytest.raises(ValueError, match="unknown object 'mug'"):
        shipped.estimate(image, WRIST.intrinsics, "mug")


def test_symmetric_poses_have_equal_labels_and_zero_add_s():
    pose = ((0.1, 0.0, 1.0), g.from_rpy(2.0, 0.3, 0.1))
    for name, yaw in (("cube", math.pi / 2), ("bottle", math.pi), ("coke_can", 1.0), ("ball", 1.0)):
        object_index, rotated_pose = NAMES.index(name), (pose[0], g.multiply(pose[1], g.from_yaw(yaw)))
        np.testing.assert_allclose(
            compute_keypoint_labels(object_index, rotated_pose)[0],
            compute_keypoint_labels(object_index, pose)[0],
            atol=1e-3,
        )
        assert scoring.compute_add_s(object_index, rotated_pose, pose) < 0.002
    assert scoring.compute_add_s(NAMES.index("ball"), ((1.1, 0.0, 1.0), pose[1]), pose) == pytest.approx(
        1 - 0.032, abs=0.003
    )


def test_exported_network_matches_torch_network(tmp_path):
    torch.manual_seed(0)
    network, images = UNet((4, 6, 8, 10), 5), torch.randint(256, (2, 32, 48, 3), dtype=torch.uint8)
    network(images.float())  # moves the batch statistics off their start
    network.eval().export(tmp_path / "network.onnx", {})
    (maps,) = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"image": images.numpy()})
    np.testing.assert_allclose(maps, network(images.float()).detach(), atol=0.02)
    assert maps.std() > 0.5


def test_training_resumes_exactly_and_rejects_foreign_directory(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "BATCH_SIZE", 4)
    monkeypatch.setattr(training, "SAVE_SECONDS", -1)
    command, save = ("train-estimator", "--images", 10, "--steps", 4, "--out"), training._save_checkpoint
    assert cli(*command, tmp_path / "uninterrupted")[0] == 0

    def interrupt(path, network, optimisers, step):
        save(path, network, optimisers, step)
        if step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_save_checkpoint", interrupt)
    assert [cli(*command, tmp_path / "resumed")[0] for _ in range(2)] == [130, 0]
    for name in ("finder.onnx", "keypoints.onnx"):
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()
    assert (
        load_estimator(tmp_path / "uninterrupted").estimate(np.zeros((64, 64, 3), "u1"), WRIST.intrinsics, "cube")
        is None
    )
    assert "has a run with" in cli(*command, tmp_path / "uninterrupted", "--seed", 1)[2]
    assert "contains other files" in cli(*command, tmp_path)[2]


def test_kalman_filter_triangulates_and_rejects_outlier():
    kalman_filter = PositionKalmanFilter(g.ZERO)
    kalman_filter.observe((1.04, 0.0, 0.0), g.ZERO, 0.05)  # each camera has a 4 cm error along its own line of sight
    kalman_filter.observe((1.0, 0.04, 0.0), (1.0, -1.0, 0.0), 0.05)
    kalman_filter.observe((2.0, 1.0, 0.0), g.ZERO, 0.01)
    assert math.dist(kalman_filter.pos, (1, 0, 0)) < 0.01
    for _ in range(3):
        kalman_filter.observe((2.0, 1.0, 0.0), g.ZERO, 0.01)
    assert kalman_filter.pos == (2.0, 1.0, 0.0)


@pytest.mark.parametrize(("engine", "wrist"), [("pybullet", False), ("mujoco", True)])
def test_the_shipped_policy_picks_by_camera(engine, wrist):
    kwargs = {"engine": engine, "perception": "camera", "wrist_camera": wrist, "num_workers": 1}
    assert maniploco_agents.evaluate(maniploco_agents.load("husky"), 4, **kwargs)["success"] >= 0.75


def test_undetected_object_is_unobserved_and_reward_uses_ground_truth(make, switchable_estimator):
    switchable_estimator.is_disabled = True
    env, state_env = make(HUSKY, perception="camera", estimator="switchable"), make(HUSKY)
    first, second = (fields(env, env.reset(seed=seed)[0])["object_in_base"] for seed in (1, 0))
    assert is_equal(first, second) and math.dist(second, get_true_position(env)) > 0.1
    state_env.reset(seed=0)
    for action in actions(env.action_space, 2):
        assert is_equal(env.step(action)[1:], state_env.step(action)[1:])


def test_odometry_propagates_undetected_object(make, switchable_estimator):
    env = make(HUSKY, perception="camera", estimator="switchable", object="bottle")
    start = fields(env, env.reset(seed=0)[0])["object_in_base"]
    switchable_estimator.is_disabled = True
    for _ in range(12):
        observation, *_ = env.step({"arm": np.zeros(3), "base": np.array([0.4, 0.3]), "gripper": 0})
    estimated = fields(env, observation)["object_in_base"]
    assert math.dist(estimated, start) > 0.4 and math.dist(estimated, get_true_position(env)) < 0.04


def test_non_finite_detection_is_rejected(make, switchable_estimator):
    switchable_estimator.estimate = lambda *args: Detection((math.nan, 0.0, 1.0))
    with pytest.raises(ValueError, match="not finite"):
        make(HUSKY, perception="camera", estimator="switchable").reset(seed=0)


def test_images_are_observations_and_the_head_follows_the_object(make):
    kwargs = {"images": ["wrist", "head"], "image_width": 120, "object": "cube", "perception": "camera"}
    vector_env, single_env = make(HUSKY, 2, num_workers=1, **kwargs), make(HUSKY, **kwargs)
    single_env.reset(seed=9)
    assert is_equal(row(vector_env.reset(seed=1)[0], 1), single_env.reset(seed=2)[0])
    action = {"arm": np.array([0.0, 0.0, -1.0]), "base": np.array([0.3, 0.4]), "gripper": 0}
    for _ in range(10):
        observation, *_ = single_env.step(action)
    assert list(observation) == ["head_image", "state", "wrist_image"] and observation in single_env.observation_space
    red, green, _ = observation["head_image"].astype(int).transpose(2, 0, 1)
    assert np.abs(np.argwhere(green > 2 * red).mean(0) - (45, 60)).max() < 4
    assert (observation["wrist_image"][:20].max(-1) < 60).mean() > 0.3  # the black palm


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"perception": "lidar"}, "valid: camera, state"),
        ({"wrist_camera": True}, "no effect without perception='camera'"),
        ({"perception": "camera", "estimator": "dope"}, "valid: belief-maps"),
        ({"images": "head"}, "must be a list"),
        ({"images": ["tail"]}, "valid: head, wrist"),
        ({"images": ["head"], "image_width": 10**6}, "between 16 and 2048"),
    ],
)
def test_invalid_keywords_are_rejected(make, kwargs, message):
    with pytest.raises(ValueError, match=message):
        make(HUSKY, **kwargs)
