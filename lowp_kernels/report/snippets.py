"""Write the Python code and the command that measure a record's worst element again.

detail.py says what a record's `detail` holds. A `commit` is empty for a record that is not of one.
"""

import re
import shlex

from lowp_kernels.cases.label import FILE
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.records.record import Detail, Record
from lowp_kernels.support.names import plain


def _backend_of(record: Record, detail: Detail) -> str:
    """Give what loads the backend, such as its file. The record itself has only its name."""
    return str(detail.get("backend", record.backend))


def command(record: Record, detail: Detail, commit: str) -> str:
    words = ["lowp", "explain", record.case.id, "--backend", _backend_of(record, detail)]
    words += [] if record.is_default else ["--accuracy", record.accuracy or ""]
    words += ["--commit", commit] if commit else []
    return shlex.join(map(plain, words))


def _program(record: Record, detail: Detail, *, is_at_commit: bool) -> str:
    """Write a Python program that prints the worst element and the error again.

    At a commit, it uses the two names that `lk.run_at` defines: `backend` and `folder`.
    """
    case = record.case
    # The names come from a file, and go into code that the user will run.
    if not all(name.isidentifier() for name in (case.op, *case.arguments)):
        return ""
    # `record.reference` is set for a user's op alone, which may have the name of one of ours.
    built_in = None if record.reference else BUILT_IN.get(case.op)
    result = f"[{list(record.results).index(detail['result'])}]" if record.results else ""
    # A quantizer gives its results as attributes, and any other op as a tuple.
    if built_in and built_in.quantized == "gives" and detail["result"].isidentifier():
        result = f".{detail['result']}"
    index = ", ".join(str(int(i)) for i in detail["index"]) or "()"
    # The operands' names are taken from a text such as "x[3, 0:8], weight[0:8]".
    operands = ", ".join(re.findall(r"(\w+)(?:\[[^\]]*\])?", detail["source"]))
    # Where an operand may be absent, those after the first go by name, through `lk.call`. The op's
    # own function may have options before them, and a backward op has no function of its own.
    by_name = built_in and (built_in.optional or built_in.steps)
    arguments = re.sub(r", (\w+)", r", \1=\1", operands) if by_name else operands
    for name, value in case.arguments.items():
        arguments += f", {name}={tuple(value) if isinstance(value, list) else value!r}"
    backend = "backend" if is_at_commit else repr(_backend_of(record, detail))
    accuracy = "" if record.is_default else f", accuracy={record.accuracy!r}"
    function = f"call({case.op!r}, " if record.reference or by_name else f"{case.op}("
    modules = ["lk", "torch"] if detail.get("arrays") == "torch" else ["lk"]
    inputs = [f"{operands} = lk.case_input({case.id!r}, {int(detail['variant'])})"]
    if is_at_commit and FILE in case.id:  # The program may run in a checkout that lacks the file.
        inputs = ["from contextlib import chdir", "with chdir(folder):", f"    {inputs[0]}"]
    lines = [
        "import lowp_kernels as lk",
        *(f"import {module}" for module in modules[1:]),
        "",
        *(f"{module}.set_num_threads({record.threads!r})" for module in modules),
        *([f"lk.load_backend({backend})"] if record.reference else []),
        *inputs,
        f"got = lk.{function}{arguments}, backend={backend}{accuracy})",
        f"error = lk.ulp_error(got, lk.reference({case.op!r}, {arguments}))",
        f"print(float(got{result}[{index}]), error)",
    ]
    return "\n".join(lines)


def snippet(record: Record, detail: Detail, commit: str) -> str:
    """Write the program, within a call that runs it in the commit if there is one."""
    program = _program(record, detail, is_at_commit=bool(commit))
    if not (commit and program):
        return program
    quoted = program.replace("\\", "\\\\").replace('"', '\\"')
    call = f"lk.run_at({commit!r}, program, backend={_backend_of(record, detail)!r})"
    return f'import lowp_kernels as lk\n\nprogram = """\n{quoted}\n"""\n{call}'
