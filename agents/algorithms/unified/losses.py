"""The mathematics of the two methods (Fu, Cheng and Pathak, 2022), as plain functions of tensors."""

import torch
from torch import Tensor


def compute_advantages(
    rewards: Tensor, values: Tensor, next_values: Tensor, dones: Tensor, gamma: Tensor, gae_lambda: Tensor
) -> Tensor:
    """Return the GAE advantages of each reward stream, with shape (steps, envs, streams).

    `dones` is (steps, envs), `gamma` and `gae_lambda` are (streams,), and the other tensors have all three axes.
    `next_values` is the value of the state that each step led to: zero after a termination, and the value of the
    terminal observation after a truncation.
    """
    result = rewards + gamma * next_values - values
    decay = gamma * gae_lambda * (~dones)[..., None]
    for step in reversed(range(len(result) - 1)):
        result[step] += decay[step] * result[step + 1]
    return result


def split_reward(total: Tensor, streams: Tensor) -> Tensor:
    """Return rewards per stream that sum to `total`, the reward that `step` returned.

    `streams` (..., streams) are the task's own, which a reward wrapper does not change. They are scaled by the
    least-squares slope of `total` on their sum. What remains, such as a bonus, is shared equally.
    """
    original = streams.sum(-1)
    if torch.allclose(total, original, rtol=1e-5, atol=1e-5 * streams.abs().max().item()):
        return streams
    deviation = original - original.mean()
    variance = deviation.square().mean()
    slope = (deviation * total).mean() / variance if variance > 1e-8 * original.square().mean() else 1.0
    return slope * streams + ((total - slope * original) / streams.shape[-1])[..., None]


def clip_outliers(advantage: Tensor, limit: float) -> Tensor:
    """Clip each stream at `limit` mean absolute deviations from its mean."""
    mean = advantage.mean(0)
    bound = limit * (advantage - mean).abs().mean(0)
    return advantage.clamp(mean - bound, mean + bound)


def mix_advantages(advantage: Tensor, beta: float) -> Tensor:
    """Return each stream's advantage plus `beta` times the others', after normalising all streams together."""
    advantage = (advantage - advantage.mean(0)) / (advantage.var(0, correction=0).mean().sqrt() + 1e-8)
    return (1 - beta) * advantage + beta * advantage.sum(-1, keepdim=True)


def compute_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """Return PPO's clipped loss, with one ratio per stream. Both tensors are (samples, streams)."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage).sum(-1).mean()


def compute_bound_loss(outputs: Tensor) -> Tensor:
    """Return the squared excess of the (samples, width) `outputs` over ±1, summed over the width."""
    return (outputs.abs() - 1).relu().square().sum(-1).mean()


def compute_distance(value: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Return the weighted mean of ‖value - sg[target]‖. ROA's loss is λ·distance(z_μ, z_φ) + distance(z_φ, z_μ)."""
    return (weights * torch.linalg.vector_norm(value - target.detach(), dim=-1)).mean()


def compute_ramp(step: int, start: float, end: float) -> float:
    """Return a factor that rises linearly from 0 at step `start` to 1 at step `end`."""
    return 1.0 if step >= end else max(0.0, (step - start) / max(end - start, 1))
