"""`eval --plot` draws the first episode."""

import json

import imageio.v2 as imageio
import numpy as np
import pytest
from helpers import assert_usage_error

import maniploco_agents
from maniploco_agents.inference import evaluation
from maniploco_agents.inference.episode_plot import EpisodeTrace, draw_episode


def test_figure_shows_the_first_episode_alone(monkeypatch):
    monkeypatch.setitem(evaluation.MAX_ENVS, "mujoco", 1)  # so that environment 0 runs both episodes
    trace, keywords = EpisodeTrace(), {"engine": "mujoco", "max_episode_steps": 40, "commands": {"stand": 0}}
    maniploco_agents.evaluate("wholebody", 2, 0, trace, **keywords)
    first = maniploco_agents.evaluate("wholebody", 1, 0, **keywords)
    errors, torques, footfalls = (section.axes for section in draw_episode(trace).subfigs)
    for axes in errors:
        assert np.mean(axes.lines[0].get_ydata()) == pytest.approx(first[axes.get_title()])
    assert [axes.get_title() for axes in torques] == trace.robot.joint_names
    assert [axes.lines[-1].get_ydata()[0] for axes in torques] == trace.robot.joint_effort_limits.tolist()
    contacts = footfalls[0].images[0].get_array()
    assert contacts.shape == (4, 40) and contacts.any(1).all() and not contacts.all(1).any()


def test_command_writes_the_plot_and_never_replaces_a_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("eval", "husky", "--episodes", 1, "--json", "--env", "max_episode_steps=3", "--plot")
    assert json.loads(cli(*command)[1])["episodes"] == 1 and imageio.imread("evaluation.png").std() > 0
    assert assert_usage_error(cli(*command, "evaluation.png"), "--force")
    assert assert_usage_error(cli(*command, "plot.txt"), "unknown plot format")
