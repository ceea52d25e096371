"""Writes the audit of a small model."""

import torch

import lowp_kernels as lk

torch.manual_seed(0)
block = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU())
model = torch.nn.Sequential(block, torch.nn.LayerNorm(32)).bfloat16()
lk.audit(model, [torch.randn(8, 32).bfloat16()], json="audit.json")
