"""The speed table of the row ops beside `torch.compile`, which takes long to start."""

from collections.abc import Iterator
from pathlib import Path

from lowp_kernels.cases.case import Case
from tools.targets.timing import HEADER, beside_fastest, measure_ratios, table_row

_PEERS = "torch", str(Path(__file__).with_name("compiled_peer.py"))
_OPS = "softmax", "log_softmax", "layer_norm", "rms_norm"


def compiled() -> Iterator[str]:
    """Compare bfloat16 row ops with the faster of torch's eager and compiled code."""
    cases = [Case.create(op, "bfloat16", (209, 2500), {}, threads="1") for op in _OPS]
    ratios = measure_ratios(cases, _PEERS)
    if len(ratios) < len(cases) * len(_PEERS):
        raise RuntimeError("a peer did not run: `lowp compare --backend` on it says why")
    yield HEADER
    for ratio in sorted(beside_fastest(ratios), key=lambda r: _OPS.index(r.case.op)):
        yield table_row(f"`{ratio.case.op}`, beside {ratio.peer}", [ratio])
