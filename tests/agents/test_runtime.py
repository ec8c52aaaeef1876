"""`predict` for one observation, which runs in preallocated buffers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import row

import maniploco_agents


@pytest.fixture(scope="module")
def agent():
    return maniploco_agents.load("husky")


def test_single_predictions_match_the_batch_across_threads(agent):
    rng = np.random.default_rng(0)
    batch = {key: rng.normal(0, 0.1, (200, *shape)).astype(np.float32) for key, shape in agent.shapes.items()}
    expected = agent.predict(batch)[0]
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda index: agent.predict(row(batch, index))[0], range(200)))
    np.testing.assert_allclose([action["arm"] for action in actions], expected["arm"], atol=1e-5)


def test_large_observation_is_accepted_and_infinite_one_is_refused(agent):
    observation = {key: np.full(shape, 1e30, np.float32) for key, shape in agent.shapes.items()}
    assert np.isfinite(agent.predict(observation)[0]["arm"]).all()
    observation["state"][0] = np.inf
    with pytest.raises(ValueError, match="'state' is not finite"):
        agent.predict(observation)
