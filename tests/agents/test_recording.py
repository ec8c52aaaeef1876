"""Minari's and LeRobot's own loaders open what `maniploco record` writes."""

import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_usage_error

from maniploco_agents.inference.agent import Agent
from maniploco_agents.recording.wrapper import RecordDataset

IMAGES = ("--images", "wrist", "--env", "image_width=16", "max_episode_steps=4")


@pytest.fixture
def record(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return lambda *args: cli("record", *args, "--engine", "mujoco", "--out", "demo-v0")


@pytest.fixture
def minari():
    return pytest.importorskip("minari")


def open_lerobot_dataset():
    return pytest.importorskip("lerobot.datasets.lerobot_dataset").LeRobotDataset("maniploco/demo", root="demo-v0")


def assert_actions_reproduce_episode(env, episode, seed):
    env.reset(seed=seed)
    for step in range(len(episode)):
        observation, reward, *_ = env.step({key: values[step] for key, values in episode.actions.items()})
        assert reward == episode.rewards[step]
        assert all(np.array_equal(values[step + 1], observation[key]) for key, values in episode.observations.items())


def test_minari_episodes_replay_with_their_images(record, minari):
    assert record("husky", "--episodes", 2, "--seed", 5, *IMAGES)[0] == 0
    dataset = minari.load_dataset("demo-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset[1].truncations.tolist()) == (2, 8, [0, 0, 0, 1])
    assert dataset[1].observations["wrist_image"].shape == (5, 12, 16, 3)
    with dataset.recover_environment() as env:
        assert_actions_reproduce_episode(env, dataset[1], 6)
    assert assert_usage_error(record("husky"), "not an empty directory")


def test_lerobot_frames_match_the_environment(record, make):
    pytest.importorskip("lerobot")
    assert record("husky", "--episodes", 2, "--format", "lerobot", *IMAGES)[0] == 0
    dataset = open_lerobot_dataset()
    assert (dataset.num_episodes, len(dataset), dataset.fps) == (2, 8, 10)
    env = make("maniploco/HuskyPick-v0", engine="mujoco", images=["wrist"], image_width=16)
    observation, frame = env.reset(seed=1)[0], dataset[4]
    np.testing.assert_array_equal(frame["observation.state"], observation["state"])
    np.testing.assert_allclose(
        frame["observation.images.wrist"].permute(1, 2, 0), observation["wrist_image"] / 255, atol=1e-6
    )
    reward = env.step(env.unwrapped.batch.packing.unpack(frame["action"].numpy()))[1]
    assert frame["next.reward"].item() == pytest.approx(reward) and dataset[7]["next.done"] and not frame["next.done"]


@pytest.mark.parametrize("format", ["minari", "lerobot"])
def test_terminated_recording_keeps_its_finished_episodes(record, monkeypatch, format):
    library, predict, calls = pytest.importorskip(format), Agent.predict, []

    def terminate_in_third_episode(*args, **kwargs):
        calls.append(None)
        if len(calls) == 10:
            signal.raise_signal(signal.SIGTERM)
        return predict(*args, **kwargs)

    monkeypatch.setattr(Agent, "predict", terminate_in_third_episode)
    status, _, error = record("husky", "--format", format, "--env", "max_episode_steps=4")
    assert status == 130 and "Saved 2 of 10" in error
    assert (library.load_dataset("demo-v0").total_steps if format == "minari" else len(open_lerobot_dataset())) == 8


def test_commanded_episode_stores_joint_actions(record, minari):
    Path("path.csv").write_text("t,x,y,z\n0,0.4,0,0\n0.2,0.4,0.05,0\n")
    assert record("wholebody", "--replay", "path.csv", "--episodes", 1)[0] == 0
    (episode,) = minari.load_dataset("demo-v0")
    assert episode.actions["legs"].shape == (len(episode), 12) and episode.truncations[-1] and len(episode) >= 10


def test_failed_episodes_can_be_dropped(record, minari):
    assert assert_usage_error(record("husky", "--successes-only", "--env", "max_episode_steps=1"), "in a row")
    assert not Path("demo-v0").exists()


def test_missing_library_names_the_extra(make, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    monkeypatch.delitem(sys.modules, "maniploco_agents.recording.minari_writer", raising=False)
    with pytest.raises(ValueError, match=r"maniploco\[datasets\]"):
        RecordDataset(make("Pendulum-v1"), tmp_path)


def test_example_imitates_the_script_on_another_seed(minari, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/clone_script.py"))
    example["record_script"](tmp_path, 11)
    dataset = minari.MinariDataset(tmp_path / "data")
    training_set = dataset.filter_episodes(lambda episode: episode.id > 0)
    action = example["fit_policy"](training_set, 200)({"state": dataset[0].observations["state"][:-1]})
    for group in ("arm", "base"):
        expected = dataset[0].actions[group]
        assert np.abs(action[group] - expected).mean() < 0.6 * np.abs(expected).mean()
