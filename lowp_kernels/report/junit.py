"""Write the comparison of two commits as JUnit XML, with one test for each kernel on each case."""

from itertools import product
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.report import comparison as words
from lowp_kernels.support.names import plain

_TAGS = {
    "regressed": "failure",
    "not compared": "error",
    "inconclusive": "skipped",
    "skipped": "skipped",
}
"""The element that a test gets for each outcome that is not a pass."""
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
"""The element that each attribute of the suite counts."""


def as_junit(comparison: Comparison) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=plain(f"lowp: {comparison.old} → {comparison.new}"))
    for number, problem in enumerate(comparison.problems, 1):
        test = SubElement(suite, "testcase", classname="lowp", name=f"problem {number}")
        SubElement(test, "error", message=plain(problem))
    for verdict in comparison.verdicts:
        case, kernel, changes, time, ulp = words.cells(verdict)
        test = SubElement(suite, "testcase", classname=kernel, name=case)
        if tag := _TAGS.get(verdict.outcome):
            why = "; ".join(words.findings(verdict)) or plain(verdict.record.reason or "")
            SubElement(test, tag, message=f"{verdict.outcome}: {why}").text = changes
        summary = f"{verdict.outcome}; time {time}; max ULP {ulp}\n{changes}"
        SubElement(test, "system-out").text = summary.strip()
    if comparison.notes:
        SubElement(suite, "system-out").text = "\n".join(map(plain, comparison.notes))
    for element, (name, tag) in product((root, suite), _TOTALS.items()):
        element.set(name, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
