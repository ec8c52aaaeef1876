"""The Muon optimiser, against PyTorch's own."""

import torch

from maniploco_agents.algorithms.muon import MuonWithAdam, build_sb3_optimizer


def test_muon_matches_pytorch_muon():
    torch.manual_seed(0)
    actual, expected = (torch.nn.Parameter(torch.zeros(24, 10)) for _ in range(2))
    optimizers = {
        actual: MuonWithAdam([{"params": [actual], "lr": 1.0, "muon": True}]),
        expected: torch.optim.Muon([expected], lr=1.0, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    }
    for gradient in torch.randn(3, 24, 10):
        for parameter, optimizer in optimizers.items():
            parameter.grad = gradient.clone()
            optimizer.step()
    assert (actual - expected).norm() < 0.03 * expected.norm()  # PyTorch's iterates in bfloat16


def test_sb3_output_layers_and_biases_use_adam():
    hidden, output, bias = (torch.nn.Parameter(torch.zeros(shape)) for shape in ((64, 64), (18, 64), (64,)))
    optimizer = build_sb3_optimizer([hidden, output, bias], lr=0.1)
    for parameter in (hidden, output, bias):
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    torch.testing.assert_close(torch.cat([output.flatten(), bias]), torch.full((19 * 64,), -0.1))
    assert 0.6 < torch.linalg.matrix_norm(hidden, 2) / (0.1 * 0.2 * 8) < 1.2
