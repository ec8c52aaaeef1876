"""Converts a vector environment's inputs and results between NumPy arrays and PyTorch tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def convert_to_arrays(value: Any) -> Any:
    """Return `value`, or each entry of a mapping, with NumPy arrays in place of tensors."""
    if isinstance(value, Mapping):
        return {key: convert_to_arrays(each) for key, each in value.items()}
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    return value


def convert_to_tensors(value: Any, device: str) -> Any:
    """Return `value` with tensors on `device` in place of arrays. Real numbers become float32."""
    if isinstance(value, Mapping):
        return {key: convert_to_tensors(each, device) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(convert_to_tensors(each, device) for each in value)
    if isinstance(value, np.ndarray):
        return torch.tensor(value, dtype=torch.float32 if value.dtype.kind == "f" else None, device=device)
    return value
