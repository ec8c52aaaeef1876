"""Between a job's observation and a frozen tracking policy: the high-level inputs, and the effect of the commands.

Commands are offsets from those in the job's observation. Nothing here has state, so it exports with the networks.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from maniploco_envs.core.fields import Field
from maniploco_envs.robots.legged_params import DT, Layout
from maniploco_envs.tasks.jobs.observations import FIXED_FIELDS, WORK
from maniploco_envs.tasks.legged.observations import build_groups

from ..unified.policy import UnifiedPolicy

COMMAND_NAMES = ("vx", "yaw_rate", "x", "y", "z", "roll", "pitch", "yaw", "gripper")
COMMAND_SPACE = spaces.Box(-1, 1, (len(COMMAND_NAMES),))
SPEED_DEADBAND = 0.5  # of a command; the robot stands only if both speeds are exactly 0
SPEED_SCALE = 0.8  # m/s and rad/s
SPEED_GAIN = 1.8  # on the job's speeds, so that the robot coasts into the region in which they are 0
VX_RANGE = (-0.3, 0.7)  # m/s
POSITION_SCALE = 0.25  # m
RPY_SCALES = (0.5, 1.4, 0.5)  # rad
MAX_HAND_ERROR = 0.1  # m; a farther goal is brought this near, which limits the hand's speed
RETRACT_DISTANCE = 0.08  # m, after a release
CLOSE_UP_SCALE = 0.05  # m
TARGET_FIELD = Field("target", 3, "m", "goal", math.inf, "the first point of every job")
BODY_FIELDS = ("tilt", "odometry", "speed_command")


def split_fields(values: Tensor, fields: Sequence[Field]) -> dict[str, Tensor]:
    starts = itertools.accumulate((field.width for field in fields), initial=0)
    return {field.name: values[:, start : start + field.width] for field, start in zip(fields, starts, strict=False)}


def _compute_norm(vectors: Tensor) -> Tensor:
    """It clamps to stay above 0, because ONNX's optimizer removes the addition of a small epsilon."""
    return vectors.square().sum(-1, keepdim=True).clamp(min=1e-12).sqrt()


def _compute_hand_axes(state: Mapping[str, Tensor]) -> Tensor:
    """Return (batch, 2, 3): the hand's x and y axes, which are the goal's rotated back by the observed error."""
    axes, rotation = state["goal_axes"].reshape(-1, 2, 3), -state["hand_error"][:, None, 3:]
    angle = _compute_norm(rotation)
    axis = (rotation / angle).expand_as(axes)
    along = axis * (axis * axes).sum(-1, keepdim=True)
    return along + (axes - along) * angle.cos() + torch.cross(axis, axes, dim=-1) * angle.sin()


def _compute_axes(roll: Tensor, pitch: Tensor, yaw: Tensor) -> Tensor:
    """Return (batch, 2, 3): the x and y axes of an orientation."""
    x = torch.stack([pitch.cos() * yaw.cos(), pitch.cos() * yaw.sin(), -pitch.sin()], dim=-1)
    level_y = torch.stack([-yaw.sin(), yaw.cos(), torch.zeros_like(yaw)], dim=-1)
    y = level_y * roll.cos()[:, None] + torch.cross(x, level_y, dim=-1) * roll.sin()[:, None]
    return torch.stack([x, y], dim=1)


def _append_z_axis(axes: Tensor) -> Tensor:
    return torch.cat([axes, torch.cross(axes[:, :1], axes[:, 1:], dim=-1)], dim=1)


def compute_features(observation: Mapping[str, Tensor], state_fields: Sequence[Field]) -> Tensor:
    """Return the high-level policy's inputs: the job's points, their offsets from each other, and the body's motion."""
    state = split_fields(observation["state"], state_fields)
    work, fixed_width = observation[WORK], sum(field.width for field in FIXED_FIELDS)
    hand = split_fields(work, FIXED_FIELDS)["hand_pos"]
    points = work[:, fixed_width:].reshape(-1, (work.shape[1] - fixed_width) // 3, 3)
    offsets = torch.cat([points - hand[:, None], points[:, 1:] - points[:, :1], (state["goal_pos"] - hand)[:, None]], 1)
    close_up = torch.cat([(offsets / CLOSE_UP_SCALE).tanh(), (_compute_norm(offsets) / -CLOSE_UP_SCALE).exp()], dim=2)
    parts = [work[:, 1:], close_up.flatten(1), _compute_hand_axes(state).flatten(1)]
    return torch.cat([*parts, state["clock"][:, 2:], *(state[name] for name in BODY_FIELDS)], dim=1)


class Release(NamedTuple):
    """Limits on the gripper's command, in metres. See CommandPPO."""

    gap: float | None
    distance: float | None


class LowLevelPolicy(nn.Module):
    """Maps a job's observation and commands to its packed action: the arm, the gripper and the legs."""

    def __init__(self, tracking_policy: UnifiedPolicy, layout: Layout, gait_frequency: float, release: Release) -> None:
        super().__init__()
        self.tracking_policy = tracking_policy.requires_grad_(False)
        self.state_fields = build_groups(layout)["state"]
        self._arm_width = layout.arm_joint_count
        self._gait_frequency = gait_frequency
        self._release = release

    def forward(self, observation: Mapping[str, Tensor], commands: Tensor) -> Tensor:
        state = split_fields(observation["state"], self.state_fields)
        work = split_fields(observation[WORK], (*FIXED_FIELDS, TARGET_FIELD))
        commands = self._apply_release(state, work, commands)
        inputs = {
            **observation,
            "state": self._replace_commands(state, work, commands),
            "vy_command": torch.zeros_like(commands[:, :1]),
        }
        joints, arm_width = self.tracking_policy._predict(inputs, deterministic=True), self._arm_width
        return torch.cat([joints[:, :arm_width], commands[:, -1:], joints[:, arm_width:]], dim=1).clamp(-1, 1)

    def _apply_release(self, state: Mapping[str, Tensor], work: Mapping[str, Tensor], commands: Tensor) -> Tensor:
        x, gripper = commands[:, 2:3], commands[:, -1:]
        if self._release.distance is not None:
            is_far = _compute_norm(work["target"] - work["hand_pos"]) > self._release.distance
            is_walking = state["clock"][:, 2:] > 0
            gripper = gripper.masked_fill(is_far | is_walking, 1)
        if self._release.gap is not None:
            is_released = work["finger_gap"] > self._release.gap
            x, gripper = x - is_released * (RETRACT_DISTANCE / POSITION_SCALE), gripper.masked_fill(is_released, -1)
        return torch.cat([commands[:, :2], x, commands[:, 3:-1], gripper], dim=1)

    def _replace_commands(self, state: dict[str, Tensor], work: Mapping[str, Tensor], commands: Tensor) -> Tensor:
        """Return the key `state` as the tracking task would give it under `commands`. It edits `state`."""
        hand_axes = _compute_hand_axes(state)
        excess = commands[:, :2] - commands[:, :2].clamp(-SPEED_DEADBAND, SPEED_DEADBAND)
        speeds = SPEED_GAIN * state["speed_command"] + SPEED_SCALE * excess
        state["speed_command"] = torch.stack([speeds[:, 0].clamp(*VX_RANGE), speeds[:, 1].clamp(-1, 1)], dim=1)
        walking = torch.maximum(state["clock"][:, 2:], (speeds.abs().sum(1, keepdim=True) > 0).float())
        cycles = self._gait_frequency * (work["elapsed"] + DT)
        phase = 2 * math.pi * (cycles - cycles.floor())
        state["clock"] = walking * torch.cat([phase.sin(), phase.cos(), torch.ones_like(phase)], dim=1)

        offset = state["goal_pos"] + POSITION_SCALE * commands[:, 2:5] - work["hand_pos"]
        offset = offset * (MAX_HAND_ERROR / _compute_norm(offset)).clamp(max=1)
        state["goal_pos"] = goal = work["hand_pos"] + offset
        roll, pitch, yaw = (scale * commands[:, 5 + index] for index, scale in enumerate(RPY_SCALES))
        axes = _compute_axes(roll, pitch, yaw + (goal[:, 1] / goal[:, 0].clamp(min=0.1)).atan())
        # The rotation's axis times the sine of its angle, which also limits the hand's angular speed.
        rotation = torch.cross(_append_z_axis(hand_axes), _append_z_axis(axes), dim=-1).sum(1) / 2
        state["goal_axes"], state["hand_error"] = axes.flatten(1), torch.cat([offset, rotation], dim=1)
        state["goal_velocity"] = torch.zeros_like(state["goal_velocity"])
        return torch.cat(list(state.values()), dim=1)
