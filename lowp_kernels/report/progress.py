"""Progress through a list of cases, or through a sweep."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import progress

from lowp_kernels.cases.label import Label
from lowp_kernels.report.sweeps import sweep_title
from lowp_kernels.report.terminal import make_console
from lowp_kernels.support.status import say

_LINE_SECONDS = 10.0


def _bar(*columns: progress.ProgressColumn) -> progress.Progress:
    console = make_console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.fields[title]}", markup=False),
        progress.BarColumn(15),
        *columns,
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # A refresh thread would run during the timed calls.
        disable=not console.is_terminal,
    )


def track(cases: Sequence[Label], title: str) -> Iterator[Label]:
    """A bar on a terminal, and otherwise a line now and then."""
    bar = _bar(progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with bar:
        task = bar.add_task("", total=len(cases), title=title)
        for done, case in enumerate(cases):
            bar.update(task, completed=done, description=case.id[:55], refresh=True)
            if bar.disable and done and done % 10 == 0:
                say(f"{title}: {done} of {len(cases)} cases")
            yield case


@contextmanager
def track_sweep(case: Label, first: int, total: int) -> Iterator[Callable[[int, str], None]]:
    """The same for a sweep's tasks, with the time left. It gives a `tick` for `Sweep.run`."""
    title, bar, began = sweep_title(case), _bar(), time.monotonic()
    task, said, last_note = bar.add_task("", total=total, completed=first, title=title), began, ""

    def show(done: int, note: str) -> None:
        nonlocal said, last_note
        now, text = time.monotonic(), f"{done / total:.0%}"
        if note:
            text += f", {note}"
        elif done > first:
            left = (now - began) * (total - done) / (done - first)
            text += f", about {timedelta(seconds=round(left))} left"
        bar.update(task, completed=done, description=text, refresh=True)
        if bar.disable and (now > said + _LINE_SECONDS or note != last_note):
            said, last_note = now, note
            say(f"{title}: {text}")

    with bar:
        yield show
