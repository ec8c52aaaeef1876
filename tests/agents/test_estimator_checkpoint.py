"""The pose estimator's training resumes from the flat checkpoints of version 0.1.0."""

import safetensors.torch
import torch

from maniploco_agents.pose_estimation.training import _load_checkpoint


def test_flat_checkpoint_restores_network_and_optimizer(tmp_path):
    network, moment = torch.nn.Linear(1, 1, bias=False), torch.full((1, 1), 0.5)
    optimizer = torch.optim.SGD(network.parameters(), momentum=0.9)
    tensors = {"network/weight": torch.full((1, 1), 3.0), "0/0/momentum_buffer": moment, "step": torch.tensor(7)}
    safetensors.torch.save_file(tensors, path := tmp_path / "finder.safetensors")
    assert _load_checkpoint(path, network, [optimizer]) == 7
    assert network.weight.item() == 3 and optimizer.state[network.weight]["momentum_buffer"].equal(moment)
