"""Algorithms, runs and shipped policies for the maniploco environments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .algorithms.policy_gradient import PolicyGradient
    from .algorithms.unified.algorithm import UnifiedPPO
    from .algorithms.unified.policy import UnifiedPolicy
    from .inference.agent import Agent
    from .inference.evaluation import evaluate
    from .inference.loading import load
    from .recording.wrapper import RecordDataset
    from .vec_env import make_vec_env

# Imported on first use, because PyTorch takes seconds and `maniploco --help` should not.
_MODULES = {
    "Agent": "inference.agent",
    "load": "inference.loading",
    "evaluate": "inference.evaluation",
    "PolicyGradient": "algorithms.policy_gradient",
    "RecordDataset": "recording.wrapper",
    "UnifiedPPO": "algorithms.unified.algorithm",
    "UnifiedPolicy": "algorithms.unified.policy",
    "make_vec_env": "vec_env",
}
__all__ = [
    "Agent",
    "PolicyGradient",
    "RecordDataset",
    "UnifiedPPO",
    "UnifiedPolicy",
    "evaluate",
    "load",
    "make_vec_env",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
