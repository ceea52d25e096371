"""`torch.compile` as a peer of the row ops. Its first call on a shape compiles, for seconds.

Name this file to use it: `lowp compare --backend tools/targets/compiled_peer.py --backend cpp`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from lowp_kernels.plugin import Backend

backend = Backend("torch-compile", arrays="torch", description=f"torch.compile {torch.__version__}")
_FORMATS = "bfloat16", "float16", "float32"
# Each shape gets its own code, and past this limit torch would quietly run the eager code.
torch._dynamo.config.recompile_limit = 256
_compiled = torch.compile(fullgraph=True, dynamic=False)


@backend.kernel("softmax", dtypes=_FORMATS)
@_compiled
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    return torch.softmax(x, axis)


@backend.kernel("log_softmax", dtypes=_FORMATS)
@_compiled
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    return torch.log_softmax(x, axis)


@backend.kernel("layer_norm", dtypes=_FORMATS)
@_compiled
def _layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    normalized_shape: tuple[int, ...],
    eps: float,
) -> Tensor:
    return functional.layer_norm(x, normalized_shape, weight, bias, eps)


@backend.kernel("rms_norm", dtypes=_FORMATS)
@_compiled
def _rms_norm(
    x: Tensor, weight: Tensor | None, *, normalized_shape: tuple[int, ...], eps: float
) -> Tensor:
    return functional.rms_norm(x, list(normalized_shape), weight, eps)
