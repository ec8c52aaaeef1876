"""Writes a policy as one ONNX file, with its normalisation, adaptation and clipping inside."""

import copy
import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from maniploco_envs import validation
from maniploco_envs.deployment import metadata
from maniploco_envs.registry import find_task_name
from maniploco_envs.validation import UsageError

from ..runs.onnx_file import convert_module, require_onnx, write_model
from ..scripted import ScriptedAgent
from ..training.external import SB3StyleAdapter
from .actor import DeployedPolicy
from .agent import Agent, ExternalAgent
from .baselines import ControllerAgent
from .loading import as_policy
from .tracing import TracedPredict, check_export

SIMULATION_KEYWORDS = ("privileged", "num_workers", "curriculum")  # they configure the trainer, not the task


def build_metadata(agent: Any) -> dict[str, Any]:
    """Return the metadata of the environment that `agent` was trained in, including the keywords of [train_env]."""
    trained = {key: value for key, value in agent.config.training_keywords.items() if key not in SIMULATION_KEYWORDS}
    env_keywords = validation.merge_tables(agent.env_kwargs, trained)
    description = {"format": metadata.FORMAT, "env_id": agent.config.env_id, "env_keywords": env_keywords}
    if name := find_task_name(agent.config.env_id):
        is_script = isinstance(agent, ScriptedAgent)
        task = agent.task if is_script else metadata.build_task(name, env_keywords)
        description |= {"task": name} | metadata.describe(task, agent.input_shapes if is_script else agent.shapes)
        if name in metadata.TRACKING_TASKS:
            description["command_ranges"] = metadata.get_command_ranges(task)
    return description


def export(agent: Any, path: Path) -> None:
    """Write `agent`, or anything that `load` takes, to `path`.

    The inputs are the observation's keys, as float32 batches of any size. The outputs are the action's keys.
    A script also takes `script_state`, which is zero at first, and returns `next_script_state`.
    """
    validation.check_choice("export format", path.suffix.lower(), [".onnx"])
    require_onnx()
    agent = as_policy(agent)
    write_model(path, convert_policy(agent), build_metadata(agent))


def convert_policy(agent: Any) -> Any:
    """Return the ONNX ModelProto of any Policy."""
    from .script_export import build_controller_model, build_script_model  # it needs the extra [onnx]

    if isinstance(agent, ScriptedAgent):
        return build_script_model(agent, convert_policy(agent.low_level_policy))
    if isinstance(agent, ControllerAgent):
        return build_controller_model(agent)
    if isinstance(agent, ExternalAgent) and isinstance(agent.model, SB3StyleAdapter):
        if not isinstance(model := agent.model.model, BaseAlgorithm):
            raise UsageError(f"{type(model).__name__} has SB3's methods but no policy module, so it cannot be exported")
        agent = Agent(agent.config, model, agent.observation_space, agent.action_space)
    if isinstance(agent, ExternalAgent):
        return _convert_traced(agent)
    if not isinstance(agent, Agent):
        raise UsageError(f"export takes a policy that `load` returns, not a {type(agent).__name__}")
    if agent.has_own_predict:
        raise UsageError(
            f"{type(agent.model).__name__} has a `predict` of its own, so its policy module alone would give other "
            "actions; move that code into the policy's `_predict` to export it"
        )
    policy = _copy_policy(agent.module).cpu().eval()
    return _convert_module(DeployedPolicy(policy, agent.shapes, agent.packing, agent.get_normalization()))


def _copy_policy(policy: torch.nn.Module) -> torch.nn.Module:
    """After an update, SB3's `action_dist` holds tensors of that update's graph, which `deepcopy` refuses."""
    replacements: dict[int, Any] = {}
    for module in policy.modules():
        for value in vars(module.action_dist).values() if hasattr(module, "action_dist") else ():
            if isinstance(value, torch.distributions.Distribution):
                replacements[id(value)] = None  # each forward pass sets it
            elif isinstance(value, torch.Tensor) and not value.is_leaf:
                replacements[id(value)] = value.detach()
    return copy.deepcopy(policy, replacements)


def _convert_module(module: DeployedPolicy | TracedPredict) -> Any:
    inputs = {name: torch.zeros(2, *shape) for name, shape in module.input_shapes.items()}
    with mock.patch.object(torch.distributions.Distribution, "_validate_args", False):  # a graph cannot hold them
        return convert_module(module, inputs, module.output_names, {0: "batch"})


def _convert_traced(agent: ExternalAgent) -> Any:
    try:
        with redirect_stderr(io.StringIO()):  # the exporter prints its partial graph on failure
            model = _convert_module(TracedPredict(agent))
        check_export(agent, model.SerializeToString())
        return model
    except (torch.onnx.OnnxExporterError, UsageError) as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise UsageError(
            f"{agent.config.algo} can be exported only if its `predict` is a pure function in PyTorch operations, "
            f"with no branch on a value: {reason}"
        ) from error
