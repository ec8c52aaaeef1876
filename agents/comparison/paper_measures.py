"""The whole-body paper's further measures of a legged policy: its Tables 5 and 6."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from ..inference.agent import Agent
from ..inference.evaluation import evaluate
from ..runs.checkpoint import Checkpoint
from ..runs.directory import Run
from .latent import LatentRecorder, ShuffledLatent, freeze_latent

BEYOND_REACH: dict[str, Any] = {"commands": {"stand": 1, "l": 0.8}, "orientation": "free"}
WORKSPACE_POINTS = 1000
PUSH_SPEED = 1.0  # m/s
REPORTED_SCORES = ("survival", "ee_position_error", "vx_error")
MAX_WORKSPACE_EPISODES = 32


def compute_workspace_volume(hand_positions: np.ndarray) -> float:
    """Return the volume, in m³, of the convex hull of WORKSPACE_POINTS of the (steps, 3) `hand_positions`."""
    return round(ConvexHull(np.random.default_rng(0).choice(hand_positions, WORKSPACE_POINTS)).volume, 5)


def load_as_expert(agent: Agent, directory: Path) -> Agent:
    """Return an agent with the same weights that acts on z_μ."""
    config = replace(agent.config, settings=agent.config.settings | {"adaptation": "expert"})
    return Agent.from_checkpoint(config, Checkpoint.read(Run(directory).checkpoint), type(agent.model))


def compute_measures(agent: Any, directory: Path, episodes: int, seed: int) -> dict[str, float]:
    """Return the workspace, push, engine and adaptation scores of `agent`, whose run is in `directory`.

    The latent is probed, frozen and shuffled in MuJoCo, so those scores compare with the ones named "mujoco".
    """

    def compute_scores(prefix: str, actor: Any, watch: Any = None, **kwargs: Any) -> dict[str, float]:
        result = evaluate(actor, episodes, seed, watch, **kwargs)
        return {f"{prefix}_{name}": result[name] for name in REPORTED_SCORES}

    def record_hand(env: Any, observation: Any, counted: np.ndarray) -> None:
        hand_positions.append(env.batch.task.signals.hand_pos[counted])

    hand_positions: list[np.ndarray] = []
    policy = getattr(agent.model, "policy", None)
    evaluate(agent, min(episodes, MAX_WORKSPACE_EPISODES), seed, record_hand, **BEYOND_REACH)
    result = {"workspace_m3": compute_workspace_volume(np.concatenate(hand_positions))}
    result |= compute_scores("pushed", agent, pushes=PUSH_SPEED)
    result |= compute_scores("test", agent, dynamics="test")
    if getattr(policy, "estimator", None) is None:
        return result | compute_scores("mujoco", agent, engine="mujoco")
    result |= compute_scores("mujoco", agent, latents := LatentRecorder(policy), engine="mujoco", privileged=True)
    result |= compute_scores("frozen", freeze_latent(agent, latents.get_samples("estimate").mean(0)), engine="mujoco")
    result |= compute_scores("shuffled", ShuffledLatent(agent), engine="mujoco") | latents.summarize()
    if policy.encoder:  # type: ignore[union-attr]
        result |= compute_scores("expert", load_as_expert(agent, directory), dynamics="test")
    return result
