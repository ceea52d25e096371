"""A softmax of rows in Triton, as its users write one, and a way to leave out its shift."""

import torch
import triton
import triton.language as tl


@triton.jit
def _rows(source, target, width, block: tl.constexpr, shifts: tl.constexpr):
    columns = tl.arange(0, block)
    places, exists = tl.program_id(0) * width + columns, columns < width
    x = tl.load(source + places, mask=exists, other=float("-inf")).to(tl.float32)
    if shifts:
        x = x - tl.max(x, axis=0)
    powers = tl.exp(x)
    tl.store(target + places, powers / tl.sum(powers, axis=0), mask=exists)


def softmax(x, shifts=True):
    x = x.contiguous()
    out, (rows, width) = torch.empty_like(x), x.shape
    _rows[(rows,)](x, out, width, block=triton.next_power_of_2(width), shifts=shifts)
    return out
