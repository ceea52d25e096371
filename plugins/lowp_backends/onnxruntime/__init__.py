"""ONNX Runtime's float32 softmax and norms as peers, each as a model of one node."""

from functools import lru_cache, partial
from importlib.util import find_spec

if not (find_spec("onnxruntime") and find_spec("onnx")):
    raise ImportError("ONNX Runtime is not installed: pip install onnxruntime onnx")

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend, get_num_threads

backend = Backend("onnxruntime", description=f"ONNX Runtime {onnxruntime.__version__}")
onnxruntime.disable_telemetry_events()


@lru_cache(maxsize=8)
def _session(
    node: str, names: tuple[str, ...], threads: int, **attributes: float
) -> onnxruntime.InferenceSession:
    """Build a model of one node, whose inputs have these names, and a session that runs it."""
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in group]
        for group in (names, ["y"])
    )
    nodes = [helper.make_node(node, names, ["y"], **attributes)]  # type: ignore[arg-type]
    graph = helper.make_graph(nodes, node, inputs, outputs)
    # Opset 23 is the first that has RMSNormalization.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 23)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Between calls, spinning threads would take a core from the next backend to be timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _run(node: str, *operands: Array | None, **attributes: float) -> Array:
    given = {f"x{n}": x for n, x in enumerate(operands) if x is not None}
    if not all(x.size and x.ndim for x in given.values()):
        raise NotImplementedError("ONNX Runtime needs an axis, and an element")
    return _session(node, tuple(given), get_num_threads(), **attributes).run(None, given)[0]


def _softmax(node: str, x: Array, *, axis: int) -> Array:
    return _run(node, x, axis=axis)


def _norm(
    node: str,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    normalized_shape: Shape,
    eps: float,
) -> Array:
    scale = np.ones(normalized_shape, x.dtype) if weight is None else weight
    return _run(node, x, scale, bias, axis=-len(normalized_shape), epsilon=eps)


backend.kernel(BUILT_IN["softmax"], dtypes=["float32"])(partial(_softmax, "Softmax"))
backend.kernel(BUILT_IN["log_softmax"], dtypes=["float32"])(partial(_softmax, "LogSoftmax"))
backend.kernel(BUILT_IN["layer_norm"], dtypes=["float32"])(partial(_norm, "LayerNormalization"))


@backend.kernel(BUILT_IN["rms_norm"], dtypes=["float32"])
def _rms_norm(x: Array, weight: Array | None, *, normalized_shape: Shape, eps: float) -> Array:
    return _norm("RMSNormalization", x, weight, None, normalized_shape=normalized_shape, eps=eps)
