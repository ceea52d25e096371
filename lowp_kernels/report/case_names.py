"""Name a case for the site, whether its id is the catalogue's, a test's or another tool's."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from lowp_kernels.cases.label import Label
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.report.rows import describe_case, describe_configuration
from lowp_kernels.support.names import plain

_TEST = re.compile(
    r"(?P<test>(?P<file>[^:]+)::(?P<name>.+?))"
    r"(/(?P<layout>[a-z_]+))?(/threads=(?P<threads>\w+))?",
    re.DOTALL,
)
"""A test's id, as in `tests/test_norm.py::test_rms[64]/channels_last/threads=all`."""


@dataclass(frozen=True)
class CaseName:
    """The words that stand for a case, and the parts of it that the filters choose by."""

    what: str
    """What is computed: `sum bfloat16`, or `test_rms[64]`."""
    op: str
    """The op, or else the test or benchmark without its parameters."""
    page: str
    """What the case has in common with those that differ only in threads and layout."""
    family: str
    """What it has in common with those that differ only in shape."""
    size: str = ""
    conditions: str = ""
    configuration: str = ""
    """The threads and the layout, which are a part of `conditions`."""
    dtype: str = ""
    threads: str = ""
    layout: str = ""
    input: str = ""


def _without_parameters(name: str) -> str:
    return re.split(r"[\[(]", name)[0] or name


def _default_choices(case: Label) -> list[str]:
    """List the options that choose a method, such as `mode=nearest`, and that the id leaves out."""
    defaults = BUILT_IN[case.op].defaults if case.op in BUILT_IN else {}
    choices = {name: x for name, x in defaults.items() if isinstance(x, str) and x != "none"}
    return [f"{name}={value}" for name, value in choices.items() if name not in case.options]


def _of_op(case: Label) -> CaseName:
    what, size, conditions = describe_case(case)
    op, dtype, _, *rest = case.id.split("/")
    return CaseName(
        what=plain(what),
        op=case.op,
        page=case.data,
        family="/".join([op, dtype, *rest]),
        size=plain(f"on {size}" if case.is_sweep else size),
        conditions=plain(
            ", ".join([*_default_choices(case), "sweep" if case.is_sweep else conditions])
        ),
        configuration=plain(describe_configuration(case.threads, case.layout)),
        dtype=plain(case.dtype),
        threads="" if case.is_sweep else plain(case.threads),
        layout="" if case.is_sweep else plain(case.layout),
        input=plain(unquote(case.input)),
    )


def _of_test(case: Label, parts: re.Match[str]) -> CaseName:
    threads, layout = parts["threads"] or "", parts["layout"] or ""
    configuration = layout.replace("_", "-")
    if threads:
        configuration = describe_configuration(threads, layout or "contiguous")
    return CaseName(
        what=plain(parts["name"]),
        op=_without_parameters(parts["name"]),
        page=parts["test"],
        family=case.id,
        conditions=plain(", ".join(filter(None, (parts["file"], configuration)))),
        configuration=configuration or "as written",
        threads=threads,
        layout=layout,
    )


def name_case(case: Label) -> CaseName:
    if case.op:
        return _of_op(case)
    if parts := _TEST.fullmatch(case.id):
        return _of_test(case, parts)
    return CaseName(plain(case.id), _without_parameters(case.id), page=case.id, family=case.id)
