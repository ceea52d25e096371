"""What every kernel of a case is held to: the inputs and their exact results."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import Choice, check_memory, select_cases
from lowp_kernels.measure.detail import Survey
from lowp_kernels.measure.inputs import make_inputs
from lowp_kernels.ops import OPS
from lowp_kernels.ops.error import measure_error
from lowp_kernels.ops.exact import Exact
from lowp_kernels.support.fpenv import ieee_arithmetic


@ieee_arithmetic()
def _canonical_bits(result: Array) -> memoryview:
    """A NaN's sign and payload differ between processors."""
    flat = result.reshape(-1)
    return np.where(np.isnan(flat), 1, as_bits(flat)).data


class Umpire:
    """Its methods are also a worker's requests, so they take and return plain data."""

    def __init__(self) -> None:
        self._data: str | None = None
        self._fingerprint = ""
        self._given: Sequence[Array] = []
        self._exact: list[Exact] = []
        self._judged: dict[tuple[int, str], dict[str, Any]] = {}

    def cases(self, choice: Mapping[str, Sequence[str]], workers: int) -> list[dict[str, Any]]:
        cases = select_cases(Choice(**choice))
        check_memory(cases, workers)
        return [asdict(case) for case in cases]

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str:
        """Take up a case, with its own inputs unless others are given. Returns its fingerprint."""
        self._case = case = Case.from_id(case_id)
        if inputs is not None or case.data != self._data:
            self._data, self._given, self._exact, self._judged = None, [], [], {}  # Frees them.
            self._given = make_inputs(case) if inputs is None else inputs
            reference = OPS[case.op].reference
            self._exact = [reference(case.call, *case.operands(x)) for x in self._given]
            digest = hashlib.sha256()
            for x, exact in zip(self._given, self._exact, strict=True):
                digest.update(as_bits(x.reshape(-1)).data)
                digest.update(_canonical_bits(exact.rounded))
            self._fingerprint = digest.hexdigest()[:16]
            self._data = case.data if inputs is None else None
        return self._fingerprint

    def inputs(self) -> Sequence[Array]:
        return self._given

    def judge(self, variant: int, result: Array) -> dict[str, Any]:
        """A hash of the result's `bits`, its `error` figures, and the `detail` of where it is."""
        key = variant, hashlib.sha256(_canonical_bits(result)).hexdigest()[:16]
        if key not in self._judged:
            survey = Survey(self._exact[variant])
            error = measure_error(result, self._exact[variant], survey.watch)
            detail = survey.detail(self._case, variant, self._given[variant], result)
            self._judged[key] = {"bits": key[1], "error": asdict(error), "detail": detail}
        return self._judged[key]
