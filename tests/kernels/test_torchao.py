import math
import re

import pytest
import torch

import lowp_kernels as lk
from tests.oracle import assert_same, wide
from tests.project.conftest import ROOT
from tests.quantize_oracle import MX, RULES

PAGE = (ROOT / "docs/formats.md").read_text().partition("## Where torchao differs")[2]
ROWS = re.findall(
    r"^\| `(\w+)` \| `?(.*?)`? ?\| `(.*?)` \| `(.*?)` \| `(.*?)` \|", PAGE, re.MULTILINE
)


def numbers(text):
    return torch.tensor(eval(f"[{text}]", vars(math).copy()), dtype=torch.float32)


def test_the_table_of_differences_is_true():
    assert len(ROWS) == 7
    for scheme, options, given, *results in ROWS:
        x = numbers(given)
        x = torch.cat([x, torch.zeros(32 - len(x))]).numpy()
        for backend, expected in zip(("numpy", "torchao"), map(numbers, results), strict=True):
            q = lk.quantize(x, scheme, backend=backend, **eval(f"dict({options})"))
            got = torch.tensor([wide(q.scales)[0], *wide(q.elements)], dtype=torch.float32)
            assert_same(got[: len(expected)], expected)


@pytest.mark.parametrize("scheme", MX)
def test_it_agrees_on_ordinary_data_and_each_reads_the_others_parts(scheme):
    x = torch.randn(64, 96, generator=torch.Generator().manual_seed(0)).bfloat16()
    for rule, axis in zip(RULES, (0, 1, 0, 1), strict=True):
        theirs, ours = (
            lk.quantize(x, scheme, axis=axis, scale_rounding=rule, backend=b)
            for b in ("torchao", None)
        )
        lk.assert_ulp(theirs, lk.reference("quantize", x, scheme, axis, rule))
        assert torch.equal(lk.dequantize(ours, backend="torchao"), lk.dequantize(theirs))


def test_its_nvfp4_tensor_takes_our_parts():
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    q = lk.quantize(x, "nvfp4", tensor_scale=2**-7)
    theirs = NVFP4Tensor(q.packed, q.scales, 16, q.dtype, q.tensor_scale)
    assert torch.equal(theirs.dequantize(), lk.dequantize(q))
