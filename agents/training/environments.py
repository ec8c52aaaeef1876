"""Creates the environments that a run trains in."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from maniploco_envs.registry import find_task_name

from ..algorithms.unified.algorithm import UnifiedPPO
from ..runs.config import Config
from ..vec_env import make_gym_vec

EnvFactory = Callable[[str, int, dict[str, Any]], VectorEnv]


def get_env_keywords(config: Config, algorithm: Any = object) -> dict[str, Any]:
    """Return every keyword of the training environments."""
    own = (
        {"engine": config.engine, "privileged": issubclass(algorithm, UnifiedPPO)}
        if find_task_name(config.env_id)
        else {}
    )
    return own | config.training_keywords


def make_local_envs(env_id: str, num_envs: int, env_keywords: dict[str, Any]) -> VectorEnv:
    return make_gym_vec(env_id, num_envs, AutoresetMode.SAME_STEP, **env_keywords)
