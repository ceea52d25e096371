"""How `diff` and `continuous` end."""

from pathlib import Path
from typing import TYPE_CHECKING

from lowp_kernels.cli.status import BAD_USAGE, FAILED, check_output, say
from lowp_kernels.support.files import write_atomically

if TYPE_CHECKING:
    from lowp_kernels.history.verdict import Comparison


class Outputs:
    def __init__(self, markdown: Path | None, junit: Path | None, *inputs: Path) -> None:
        self._markdown, self._junit = markdown, junit
        self.paths = [path for path in (markdown, junit) if path]
        check_output("--markdown", markdown)
        check_output("--junit", junit)
        for index, path in enumerate(self.paths):
            if any(path.resolve() == other.resolve() for other in (*inputs, *self.paths[:index])):
                raise OSError(f"cannot write {path}: this command has another use for it")

    def publish(self, comparison: "Comparison", *, every_row: bool = False) -> int:
        """Also if nothing was compared, so that an earlier run's files cannot stand for it."""
        from lowp_kernels.report.junit import as_junit
        from lowp_kernels.report.markdown import as_markdown
        from lowp_kernels.report.terminal import make_console
        from lowp_kernels.report.verdicts import print_comparison

        for path, render in ((self._markdown, as_markdown), (self._junit, as_junit)):
            if path:
                write_atomically(path, render(comparison))
        if comparison.verdicts:
            print_comparison(make_console(), comparison, every_row=every_row)
        for problem in comparison.problems:
            say(f"error: {problem}")
        if comparison.problems:
            return BAD_USAGE
        return FAILED if comparison.having("regressed") else 0
