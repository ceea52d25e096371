"""Fails, with no figures."""

import torch


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(100))

    def forward(self, x):
        raise RuntimeError("not written yet")
