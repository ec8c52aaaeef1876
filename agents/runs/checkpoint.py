"""A model's weights, optimizer and counters as one safetensors file. Reading one executes no code."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from gymnasium import spaces

from .files import FORMAT, check_format, write_atomically

PENDING_ROW_NOTE = "pending_row"
"""A checkpoint's copy of the log row at its step, which the logs lack if the process is killed after the save."""


@dataclass(frozen=True)
class Checkpoint:
    observation_space: spaces.Space
    action_space: spaces.Space
    """A Dict if the model knows its action groups."""
    parameters: dict[str, Any]
    """State dicts by attribute name, as SB3's `get_parameters` returns them."""
    counters: dict[str, float]
    notes: dict[str, Any]
    """Any further values. They may nest dicts, lists, arrays, tensors and spaces."""

    def serialize(self) -> bytes:
        return serialize_tree(vars(self))

    def write(self, path: Path) -> None:
        write_atomically(path, self.serialize())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        return cls(**read_tree(path))

    @property
    def steps(self) -> int:
        return int(self.counters["num_timesteps"])

    def drop_optimizers(self) -> "Checkpoint":
        """Return a copy for deployment, without the optimizers and the pending log row. It has a third of the size."""
        notes = {name: value for name, value in self.notes.items() if name != PENDING_ROW_NOTE}
        return replace(self, parameters={"policy": self.parameters["policy"]}, notes=notes)


def get_budget_spent(checkpoint: Checkpoint | None) -> tuple[int, float]:
    """Return the steps and the seconds of training at `checkpoint`."""
    return (checkpoint.steps, checkpoint.notes["seconds"]) if checkpoint else (0, 0.0)


def serialize_tree(tree: dict[str, Any]) -> bytes:
    """Return a safetensors file of nested dicts, lists, tensors, arrays and spaces, such as an optimizer's state."""
    arrays: dict[str, np.ndarray] = {}
    contents = json.dumps(_encode(tree, "", arrays))
    metadata = {"format": str(FORMAT), "contents": contents, "sha256": _compute_digest(contents, arrays)}
    return safetensors.numpy.save(arrays, metadata)


def read_tree(path: Path) -> dict[str, Any]:
    """Return the tree that `serialize_tree` stored in `path`, after verifying its checksum."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, arrays = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"the checkpoint {path} is damaged, or is not a safetensors file: {error}") from None
    check_format(metadata.get("format"), path)
    if metadata.get("sha256") != _compute_digest(metadata.get("contents", ""), arrays):
        raise ValueError(f"the checkpoint {path} is damaged: its contents do not match their checksum")
    return _decode(json.loads(metadata["contents"]), arrays)


def _compute_digest(contents: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(contents.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return JSON for `value`, and move its tensors to `arrays`. A type that JSON lacks becomes {kind: description}."""
    match value:
        case torch.Tensor():
            arrays[name] = value.detach().cpu().numpy().copy()
            return {"tensor": name}
        case np.ndarray():
            arrays[name] = value.copy()
            return {"array": name}
        case spaces.Box():
            return {"box": _encode([torch.tensor(value.low), torch.tensor(value.high)], name, arrays)}
        case spaces.Discrete():
            return {"discrete": int(value.n)}
        case spaces.Dict():
            return {"spaces": _encode(dict(value), name, arrays)}
        case dict():  # as pairs, since an optimizer's keys are integers
            return {"dict": [[key, _encode(item, f"{name}/{key}".lstrip("/"), arrays)] for key, item in value.items()]}
        case list() | tuple():
            return [_encode(item, f"{name}/{index}", arrays) for index, item in enumerate(value)]
        case np.generic():
            return value.item()
    return value


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case {"tensor": name}:
            return torch.from_numpy(arrays[name])
        case {"array": name}:
            return arrays[name]
        case {"box": bounds}:
            low, high = (bound.numpy() for bound in _decode(bounds, arrays))
            return spaces.Box(low, high, dtype=low.dtype)
        case {"discrete": count}:
            return spaces.Discrete(count)
        case {"spaces": members}:
            return spaces.Dict(_decode(members, arrays))
        case {"dict": pairs}:
            return {key: _decode(item, arrays) for key, item in pairs}
        case list():
            return [_decode(item, arrays) for item in value]
    return value
