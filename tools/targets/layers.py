"""The speed tables of softmax, the norms and the activations."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from lowp_kernels.cases.case import Case
from tools.targets.timing import BOTH_LAYOUTS, HEADER, Ratio, measure_ratios, table_row


def _layer_cases(op: str, dtype: str) -> Iterator[Case]:
    for threads in ("1", "all"):
        create = partial(Case.create, op, dtype, threads=threads)
        if op == "group_norm":
            for shape, layout in product([(2, 320, 24, 32), (2, 1280, 16, 16)], BOTH_LAYOUTS):
                yield create(shape, {"num_groups": 32}, layout=layout)
        elif op in ("gelu", "silu"):
            forms = [{}, {"approximate": "tanh"}] if op == "gelu" else [{}]
            yield from (create((200, 2500), options) for options in forms)
        else:
            yield from (create((2**19 // width, width), {}) for width in (640, 2500, 8192))


def layers() -> Iterator[str]:
    """Compare softmax, the norms and the activations with torch and onnxruntime."""
    ops = "softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm", "gelu", "silu"
    yield HEADER
    for title, dtypes in (("16 bits", ("bfloat16", "float16")), ("float32", ("float32",))):
        cases = [case for op, dtype in product(ops, dtypes) for case in _layer_cases(op, dtype)]
        ratios = measure_ratios(cases, ("torch", "onnxruntime"))
        chosen = [r for r in ratios if r.peer == "torch"]
        for op in ops:
            yield table_row(f"`{op}`, {title}", [r for r in chosen if r.case.op == op])
        yield table_row(f"**all of these, {title}**", chosen)
    for op in ("softmax", "rms_norm"):
        chosen = [r for r in ratios if (r.case.op, r.peer) == (op, "onnxruntime")]
        yield table_row(f"`{op}`, float32, beside onnxruntime", chosen)
    for peer in ("torch", "onnxruntime"):
        fast = [Ratio(r.case, peer, r.fast_speedup or 0, None) for r in ratios if r.peer == peer]
        yield table_row(f"float32 fast, beside {peer}", fast)
