"""Renders the data and trains both networks. An interrupted run resumes from its shards and checkpoints."""

import json
import math
import sys
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch

from maniploco_envs import validation

from ..runs.checkpoint import read_tree, serialize_tree
from ..runs.directory import Run
from ..runs.files import write_atomically
from .dataset import SHARD_SIZE, Samples, read_shards, render_shard
from .network import UNet
from .objectives import OBJECTIVES, Objective
from .scenes import SceneGenerator

BATCH_SIZE = 64
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05
WARM_UP_STEPS = 100
SAVE_SECONDS = 30
MAX_IMAGES = 300_000  # 38 kB of memory and of disk each


@validation.validated_dataclass
class TrainingConfig:
    images: Annotated[int, validation.Bounds(1, MAX_IMAGES)] = 70_000
    steps: Annotated[int, validation.Bounds(1)] = 12_000
    seed: Annotated[int, validation.Bounds(0)] = 0


def train_estimator(directory: Path, config: TrainingConfig) -> None:
    """Write finder.onnx and keypoints.onnx to `directory`, resuming any run there that has the same `config`."""
    run, config_path = Run(directory), directory / "recipe.json"
    with run.locked():
        if not run.has_files():
            write_atomically(config_path, json.dumps(asdict(config)).encode())
        elif not config_path.exists():
            raise FileExistsError(f"{directory} contains other files; specify an empty directory")
        elif (stored_config := json.loads(config_path.read_text())) != asdict(config):
            raise FileExistsError(f"{directory} has a run with {stored_config}; use those settings or a new directory")
        shards = _render_dataset(directory / "data", config)
        for name, objective in OBJECTIVES.items():
            if not (directory / f"{name}.onnx").exists():
                network = _train_network(
                    objective, read_shards(shards, objective.keys), config, directory / f"{name}.safetensors"
                )
                network.export(directory / f"{name}.onnx", asdict(config))


def _render_dataset(directory: Path, config: TrainingConfig) -> list[Path]:
    generator = SceneGenerator()
    paths = [directory / f"{shard:04}.npz" for shard in range(math.ceil(config.images / SHARD_SIZE))]
    for shard, path in enumerate(paths):
        if not path.exists():
            render_shard(generator, path, config.seed, shard, min(SHARD_SIZE, config.images - shard * SHARD_SIZE))
            if shard % 10 == 0:
                print(f"rendering  {shard / len(paths):4.0%}", file=sys.stderr)
    return paths


def _train_network(objective: Objective, data: Samples, config: TrainingConfig, checkpoint: Path) -> UNet:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network, noise_pool = UNet(objective.widths, objective.outputs), torch.randn(1 << 22)
    matrices = {name: each for name, each in network.named_parameters() if each.ndim == 2 and "head" not in name}
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.Muon(matrices.values(), weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([each for name, each in network.named_parameters() if name not in matrices], fused=True),
    ]
    steps = math.ceil(config.steps * objective.step_fraction)
    completed_steps = _load_checkpoint(checkpoint, network, optimisers)
    has_bfloat16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    totals, last_save_time, saved_step = Counter[str](), time.monotonic(), completed_steps
    for step in range(completed_steps + 1, steps + 1):
        rng = np.random.default_rng([config.seed, step])  # seeded per step, so that resuming is deterministic
        samples = [objective.sample(data, rng) for _ in range(BATCH_SIZE)]
        images, *labels = (torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True))
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            maps = network(_augment_images(images, noise_pool, rng))
        terms = objective.loss(maps, *labels)
        network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP_STEPS, 1 - (step - 1) / steps)
            optimiser.step()
        totals.update({name: term.item() for name, term in terms.items()})
        if time.monotonic() - last_save_time > SAVE_SECONDS:
            _save_checkpoint(checkpoint, network, optimisers, step)
            losses = (f"{name} {total / (step - saved_step):.3f}" for name, total in totals.items())
            print(checkpoint.stem, f"{step / steps:4.0%}", *losses, sep="  ", file=sys.stderr)
            totals, last_save_time, saved_step = Counter[str](), time.monotonic(), step
    return network


def _augment_images(images: torch.Tensor, noise_pool: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Apply random exposure, white balance and sensor noise."""
    gain = rng.normal(1, 0.1, (len(images), 1, 1, 1)) + rng.normal(0, 0.03, (len(images), 1, 1, 3))
    noise_std = rng.uniform(-4, 6, (len(images), 1, 1, 1)).clip(0)
    start = int(rng.integers(len(noise_pool) - images.numel()))
    noise = noise_pool[start : start + images.numel()].view(images.shape) * torch.from_numpy(noise_std).float()
    # Whole rows broadcast much faster than three values.
    row_gains = torch.from_numpy(gain).float().repeat(1, 1, images.shape[2], 1)
    return noise.addcmul_(images.float(), row_gains).clamp_(0, 255)


def _save_checkpoint(path: Path, network: UNet, optimisers: list[torch.optim.Optimizer], step: int) -> None:
    states = {index: optimiser.state_dict()["state"] for index, optimiser in enumerate(optimisers)}
    tree: dict[Any, Any] = {"network": network.state_dict(), "step": step} | states
    write_atomically(path, serialize_tree(tree))


def _load_checkpoint(path: Path, network: UNet, optimisers: list[torch.optim.Optimizer]) -> int:
    """Load the checkpoint at `path`, if any, and return the number of completed steps."""
    if not path.exists():
        return 0
    with safetensors.safe_open(path, "pt") as file:
        has_metadata = bool(file.metadata())
    tree: dict[Any, Any] = read_tree(path) if has_metadata else _read_flat_checkpoint(path)
    network.load_state_dict(tree["network"])
    for optimiser_index, optimiser in enumerate(optimisers):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": tree[optimiser_index]})
    return int(tree["step"])


def _read_flat_checkpoint(path: Path) -> dict[Any, Any]:
    """Return the tree of a checkpoint of version 0.1.0, which nests its tensors only through their names."""
    tree: dict[Any, Any] = {}
    for key, tensor in safetensors.torch.load_file(path).items():
        *parents, leaf = key.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(int(parent) if parent.isdigit() else parent, {})
        node[leaf] = tensor
    return tree
