"""The small U-Net that both of the estimator's stages use, and its ONNX form."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ..runs.onnx_file import write_onnx

INPUT_MEAN = 128.0
INPUT_SCALE = 64.0


class Convolution(nn.Module):
    """A convolution with batch normalisation and a ReLU. Its weight is stored as a matrix, as Muon requires."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(outputs, size * size * inputs)))
        self.norm = nn.BatchNorm2d(outputs)
        self.size, self.stride, self.padding = size, stride, (size - 1) // 2

    @property
    def kernel(self) -> torch.Tensor:
        return self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.norm(functional.conv2d(values, self.kernel, None, self.stride, self.padding)).relu_()


class UNet(nn.Module):
    """Maps RGB images (batch, height, width, 3) to (batch, outputs, height / 4, width / 4).

    `widths` are the channel counts at 1/2, 1/4, 1/8 and 1/16 of the image's resolution.
    """

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.stem = Convolution(3, widths[0], 4, 2)
        self.down = nn.ModuleList(Convolution(a, b, stride=2) for a, b in itertools.pairwise(widths))
        self.across = nn.ModuleList(Convolution(width, width) for width in widths[1:])
        self.up = nn.ModuleList(Convolution(a, b, 1) for a, b in itertools.pairwise(widths[:0:-1]))
        self.merge = nn.ModuleList(Convolution(width, width) for width in widths[-2:0:-1])
        self.head = nn.Linear(widths[1], outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values, levels = self.stem(((images - INPUT_MEAN) / INPUT_SCALE).permute(0, 3, 1, 2)), []
        for down, across in zip(self.down, self.across, strict=True):
            values = down(values)
            levels.append(values := values + across(values))
        for up, merge, skip_connection in zip(self.up, self.merge, levels[-2::-1], strict=True):
            values = skip_connection + functional.interpolate(up(values), scale_factor=2)
            values = values + merge(values)
        with torch.autocast("cpu", enabled=False):  # bfloat16 is too imprecise for the positions
            return self.head(values.permute(0, 2, 3, 1).float()).permute(0, 3, 1, 2)

    def export(self, path: Path, metadata: Mapping[str, Any]) -> None:
        """Write the network to `path` as ONNX, with dynamic batch and image sizes."""
        inputs = {"image": torch.zeros(2, 64, 96, 3, dtype=torch.uint8)}
        write_onnx(path, self.eval(), inputs, ["maps"], {0: "batch", 1: "height", 2: "width"}, metadata)
