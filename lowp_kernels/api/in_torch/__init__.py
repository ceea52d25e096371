"""What ties any op into torch: autograd, vmap, torch.compile and `lk.exact()`.

All that is particular to an op is in its `Rules` (ops/torch_rules.py). Each module imports torch.
"""
