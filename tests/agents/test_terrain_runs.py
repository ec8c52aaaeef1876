"""Runs with a curriculum, and the shipped terrain policy."""

import json

from helpers import TERRAIN

import maniploco_agents
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_envs.commanding.wrappers import Commanded


def test_curriculum_is_logged_survives_a_resume_and_is_not_evaluated(cli, tiny):
    train, directory = ("train", "wholebody-terrain", "--engine", "mujoco", *tiny), tiny[-1]
    assert cli(*train, "--steps", 32, "--env", "curriculum=true")[0] == 0
    checkpoint = Checkpoint.read(path := directory / "checkpoint.safetensors")
    assert checkpoint.notes["curriculum_levels"] == [[0] * 4] * 2
    checkpoint.notes["curriculum_levels"] = [[3] * 4, [4] * 4]
    checkpoint.write(path)
    assert cli(*train, "--steps", 64, "--env", "curriculum=true", "--resume")[0] == 0
    assert json.loads((directory / "progress.jsonl").read_text().splitlines()[-1])["metrics/terrain_level"] == 3.5
    assert Checkpoint.read(path).notes["curriculum_levels"] == [[3] * 4, [4] * 4]
    assert "terrain_level" not in maniploco_agents.evaluate(directory, 1, engine="mujoco", max_episode_steps=2)


def test_shipped_policy_climbs_and_descends_stairs(make):
    env = make(TERRAIN, terrain={"type": "stairs", "step_height": 0.1}, dynamics="nominal")
    env, rises = Commanded(env, maniploco_agents.load("wholebody-terrain")), []
    for seed in range(3):
        env.reset(seed=seed)
        assert not any(env.step({"vx": 0.5})[2] for _ in range(200))
        rises.append(env.unwrapped.robot_state["base_pos"][2] - 0.3)
    assert max(rises) > 0.25 and min(rises) < -0.25
