"""Progress through a list of cases, or through a sweep."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from rich import progress

from lowp_kernels.cli.status import say
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.record import Record
from lowp_kernels.measure.sweep import crews
from lowp_kernels.measure.sweep.checkpoint import Checkpoint
from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.measure.sweep.run import Sweep
from lowp_kernels.report.sweeps import sweep_title
from lowp_kernels.report.terminal import make_console

_LINE_SECONDS, _SAVE_SECONDS = 10.0, 3.0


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


class Meter:
    """The same for a number of equal steps, with the time that is left."""

    def __init__(self, title: str, done: int, total: int) -> None:
        self._title, self._first, self._total = title, done, total
        self._bar, self._began = _bar(), time.monotonic()
        self._task = self._bar.add_task("", total=total, completed=done, title=title)
        self._said, self._note = self._began, ""

    def __enter__(self) -> "Meter":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def show(self, done: int, note: str) -> None:
        now, text = time.monotonic(), f"{done / self._total:.0%}"
        if note:
            text += f", {note}"
        elif done > self._first:
            left = (now - self._began) * (self._total - done) / (done - self._first)
            text += f", about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=done, description=text, refresh=True)
        if self._bar.disable and (now > self._said + _LINE_SECONDS or note != self._note):
            self._said, self._note = now, note
            say(f"{self._title}: {text}")


def track_sweeps(
    sweeps: Sequence[Sweep], crew: crews.Crew, state: Checkpoint, path: Path
) -> Iterator[Record]:
    """Run them with a meter, and keep the checkpoint at `path` up to date."""
    saved = time.monotonic()

    def tick(meter: Meter, one: Sweep, found: Findings, size: int) -> None:
        nonlocal saved
        meter.show(one.done(found), "" if size else "waiting for a worker to join the cluster")
        if time.monotonic() > saved + _SAVE_SECONDS:
            state.save(path)
            saved = time.monotonic()

    for one in sweeps:
        found = state.findings.setdefault(one.label.id, Findings())
        with Meter(sweep_title(one.label), one.done(found), one.space.tasks) as meter:
            one.run(crew, found, partial(tick, meter, one, found))
        yield from one.records(found)
