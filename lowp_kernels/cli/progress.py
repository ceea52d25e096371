"""Progress through a list of cases."""

from collections.abc import Iterator, Sequence

from rich import progress

from lowp_kernels.cli.status import say
from lowp_kernels.measure.label import Label
from lowp_kernels.report.terminal import make_console


def track(cases: Sequence[Label], title: str) -> Iterator[Label]:
    """A bar on a terminal, and otherwise a line now and then."""
    console = make_console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.fields[title]}", markup=False),
        progress.BarColumn(15),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # A refresh thread would run during the timed calls.
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task("", total=len(cases), title=title)
        for done, case in enumerate(cases):
            bar.update(task, completed=done, description=case.id[:55], refresh=True)
            if not console.is_terminal and done and done % 10 == 0:
                say(f"{title}: {done} of {len(cases)} cases")
            yield case
