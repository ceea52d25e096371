"""A task in KernelBench's format, for the solutions beside it."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.linspace(1, 2, 100))

    def forward(self, x):
        return (x * self.gain).softmax(-1)


batch_size = 4096


def get_inputs():
    return [torch.randn(batch_size, 100)]


def get_init_inputs():
    return []
