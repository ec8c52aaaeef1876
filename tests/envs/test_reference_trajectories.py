"""No id changes its behaviour unnoticed. A deliberate change needs a new id version, unless it fixes a fault."""

import numpy as np
import pytest
from reference_trajectories import IDS, PATH, record_trajectory


@pytest.mark.parametrize("env_id", IDS)
def test_trajectory_matches_the_reference(env_id, engine):
    with np.load(PATH) as references:
        expected = references[f"{env_id} {engine}"]
    np.testing.assert_allclose(record_trajectory(env_id, engine), expected, rtol=1e-3, atol=1e-3)
