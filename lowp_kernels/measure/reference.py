"""What every kernel of a case is held to: the inputs and their exact results."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lowp_kernels.accuracy.error import combined
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.review import review
from lowp_kernels.accuracy.statistics import measure_statistics
from lowp_kernels.cases.case import Case, CaseOperand
from lowp_kernels.cases.data_files import file_text
from lowp_kernels.cases.inputs import make_input, pack, quantized, unpack
from lowp_kernels.cases.label import FILE
from lowp_kernels.measure.detail import measure_results
from lowp_kernels.numbers.arrays import as_bits, as_tuple, number_text
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.packing import FLOAT4
from lowp_kernels.numbers.quantized import values_of
from lowp_kernels.ops.op import CaseError, Result, Shape
from lowp_kernels.plugin._kernel import check_outputs
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.names import listing

_INPUTS_SHOWN = 16


@ieee_arithmetic()
def _canonical_bits(result: Array) -> memoryview:
    """A NaN's sign and payload differ between processors."""
    flat = result.reshape(-1)
    return np.where(np.isnan(flat), 1, as_bits(flat)).data


def _sources(case: Case, operands: Sequence[Any], result: str, index: Shape) -> dict[str, Any]:
    """The elements of the operands that one element of a result comes from."""
    op, texts, count = case.definition, [], 0
    shown: list[str] = []
    call = replace(case.call, results=[x for x in case.call.results if x.name == result])
    for name, x in zip(op.operands if len(operands) > 1 else ("x",), operands, strict=True):
        box = op.elements_read(call, name, x.shape, index)
        values = np.asarray(values_of(x)[box])
        places = (f"{s.start}" if s.stop == s.start + 1 else f"{s.start}:{s.stop}" for s in box)
        texts.append(f"{name}[{', '.join(places)}]" if box else name)
        count += values.size
        shown += map(number_text, values.flat[:_INPUTS_SHOWN])
    return {"source": ", ".join(texts), "source_count": count, "inputs": shown}


def _describe(x: CaseOperand) -> str:
    origin = f" from {file_text(x.input)}" if x.input.startswith(FILE) else ""
    return f"{x.name} of shape {x.shape}{origin}"


class CaseTruth:
    """Holds a case's inputs and exact results. Workers serve it, so inputs are packed."""

    def __init__(self) -> None:
        self._data: str | None = None
        self._fingerprint = ""
        self._given: list[list[Array]] = []
        self._operands: list[list[Any]] = []
        self._exact: list[Sequence[Exact]] = []
        self._measured: dict[tuple[int, str], dict[str, Any]] = {}

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None, draw: int = 0) -> str:
        """Take up a case, and return its fingerprint. Raises CaseError.

        It has its own inputs, unless others are given or `draw` asks for others of their kind.
        """
        self._case = case = Case.from_id(case_id)
        is_own = inputs is None and not draw
        if is_own and case.data == self._data:
            return self._fingerprint
        self._data, self._given, self._exact, self._measured = None, [], [], {}  # Frees them.
        self._operands = []
        self._given = [
            unpack(case, inputs[v]) if inputs else make_input(case, v, draw) for v in (0, 1)
        ]
        self._operands = [quantized(case, one) for one in self._given]
        try:
            self._exact = [case.definition.evaluate(case.call, *one) for one in self._operands]
        except CaseError as error:
            raise CaseError(f"{error}. It got {listing(map(_describe, case.operands))}") from None
        digest = hashlib.sha256()
        for operands, results in zip(self._given, self._exact, strict=True):
            for x in operands:
                digest.update(as_bits(x.reshape(-1)).data)
            for exact in results:
                digest.update(_canonical_bits(exact.rounded))
        self._fingerprint, self._data = digest.hexdigest()[:16], case.data if is_own else None
        return self._fingerprint

    def inputs(self) -> Sequence[Array]:
        return list(map(pack, self._given))

    def rounding_statistics(self, variant: int) -> dict[str, dict[str, Any]]:
        """Give by result the `statistics` that a correctly rounded output would have."""
        found = {x.name: measure_statistics(x.rounded, x) for x in self._exact[variant]}
        return {name: asdict(x) for name, x in found.items() if x}

    def measure(self, variant: int, output: Any) -> dict[str, Any]:
        """A hash of the output's `bits`, its `error`, and the `detail` of its worst result.

        `results` has the hash and error of each of several, and `statistics` those of each by name.
        Raises InvalidKernelError.
        """
        outputs, due = as_tuple(output), self._exact[variant]
        check_outputs(self._case.op, outputs, [Result(x.format, x.shape, x.name) for x in due])
        hashes = [hashlib.sha256(_canonical_bits(x)).hexdigest()[:16] for x in outputs]
        if (key := (variant, "".join(hashes))) not in self._measured:
            due, whole = review(outputs, due)
            errors, detail = measure_results([x.name for x in due], outputs, due)
            if detail:
                place = detail.get("result", due[0].name), tuple(detail["index"])
                sources = _sources(self._case, self._operands[variant], *place)
                detail |= {"variant": variant, **sources}
            written = sum(x.nbytes // (1 + (x.dtype == FLOAT4.dtype)) for x in outputs)
            statistics = list(map(measure_statistics, outputs, due))
            found = self._measured[key] = {
                "bits": key[1],
                "error": asdict(combined(errors)),
                "statistics": {
                    exact.name: asdict(x) for exact, x in zip(due, statistics, strict=True) if x
                },
                "detail": detail,
                "review": whole and asdict(whole),
                "traffic": sum(x.nbytes for x in self._operands[variant]) + written,
            }
            if len(due) > 1:
                found["results"] = {
                    x.name: (hashes[n], asdict(errors[n])) for n, x in enumerate(due)
                }
        return self._measured[key]
