"""The shipped policies solve their tasks, from on-board observations."""

import numpy as np
import pytest
from helpers import LEGGED, LEGGED_V1

import maniploco_agents


@pytest.mark.parametrize("name", ["wholebody", "wholebody-hints"])
def test_legged_policy_tracks_commands(name, engine):
    scores = maniploco_agents.evaluate(name, 6, engine=engine)
    assert scores["survival"] == 1 and scores["ee_position_error"] < 0.02 and scores["vx_error"] < 0.06


def test_learned_legged_policy_needs_no_controller_and_runs_on_both_ids(make):
    agent, actions = maniploco_agents.load("wholebody"), []
    assert set(agent.shapes) == {"state", "history"}
    for env_id in (LEGGED, LEGGED_V1):
        env = make(env_id, engine="mujoco")
        observation = env.reset(seed=0)[0]
        for _ in range(50):
            action = agent.predict(observation)[0]
            observation = env.step(action)[0]
        actions.append(action["legs"])
    np.testing.assert_allclose(*actions, atol=1e-4)


def test_husky_policy_picks_objects(engine):
    assert maniploco_agents.evaluate(maniploco_agents.load("husky"), 12, engine=engine)["success"] > 0.9


def test_invalid_observation_is_rejected(make, task):
    agent = maniploco_agents.load(task)
    observation, _ = make(agent.config.env_id).reset(seed=0)
    with pytest.raises(ValueError, match="'state' is not finite"):
        agent.predict(observation | {"state": observation["state"] * np.nan})
    with pytest.raises(ValueError, match="'state' must have the shape"):
        agent.predict(observation | {"state": observation["state"][1:]})


@pytest.mark.parametrize(
    "name", ["legged-pick-learned", "legged-place-learned", "legged-press-learned", "husky-transport"]
)
def test_learned_manipulation_policy_succeeds(name):
    assert maniploco_agents.evaluate(name, 6, max_episode_steps=300)["success"] > 0.8
