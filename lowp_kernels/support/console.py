"""Draw on the terminal: make the console for tables, and show progress on standard error."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lowp_kernels.support.status import say

_T = TypeVar("_T")
_LINE_SECONDS = 10.0  # How often progress is printed where no bar can be drawn, as in a CI log.


def make_console(*, stderr: bool = False) -> Console:
    """Make a console that prints text as it is, 100 columns wide unless it is a terminal."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 100
    return console


@contextmanager
def progress(title: str, total: int, first: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Show progress: as a bar on a terminal, and elsewhere as a line now and then.

    Yields a function to call with the number of steps done, and a note that is shown in place of
    the time left. `first` is the number of steps that an earlier run has done.
    """
    console = make_console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(15),
        TextColumn("{task.fields[text]}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # A refresh thread would run during the timed calls.
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, text="")
    began = printed_at = time.monotonic()
    printed_note = ""

    def show(done: int, note: str) -> None:
        nonlocal printed_at, printed_note
        now = time.monotonic()
        text = f"{done:,} of {total:,}"
        if note:
            text += f", {note}"
        elif done > first:
            left = (now - began) * (total - done) / (done - first)
            text += f", about {timedelta(seconds=round(left))} left"
        bar.update(task, completed=done, text=text, refresh=True)
        if bar.disable and (now > printed_at + _LINE_SECONDS or note != printed_note):
            printed_at, printed_note = now, note
            say(f"{title}: {text}")

    with bar:
        yield show


def track(items: Sequence[_T], title: str) -> Iterator[_T]:
    """Yield the items, and show the progress through them."""
    with progress(title, len(items)) as show:
        for done, item in enumerate(items):
            show(done, "")
            yield item
