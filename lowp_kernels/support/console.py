"""The terminal: a console for tables, and progress on standard error."""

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
_LINE_SECONDS = 10.0


def make_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 100
    return console


@contextmanager
def progress(title: str, total: int, first: int = 0) -> Iterator[Callable[[int, str], None]]:
    """A bar on a terminal, and otherwise a line now and then. Gives a function to call with how
    many steps are done, and a note that stands in place of the time left."""
    console, began = make_console(stderr=True), time.monotonic()
    texts = (
        TextColumn(f"{{task.{name}}}", markup=False) for name in ("description", "fields[text]")
    )
    # A refresh thread would run during the timed calls.
    settings = {"transient": True, "auto_refresh": False, "disable": not console.is_terminal}
    bar = Progress(next(texts), BarColumn(15), next(texts), console=console, **settings)  # type: ignore[arg-type]
    task, said, last_note = bar.add_task(title, total=total, text=""), began, ""

    def show(done: int, note: str) -> None:
        nonlocal said, last_note
        now, text = time.monotonic(), f"{done:,} of {total:,}{note and f', {note}'}"
        if done > first and not note:
            left = (now - began) * (total - done) / (done - first)
            text += f", about {timedelta(seconds=round(left))} left"
        bar.update(task, completed=done, text=text, refresh=True)
        if bar.disable and (now > said + _LINE_SECONDS or note != last_note):
            said, last_note = now, note
            say(f"{title}: {text}")

    with bar:
        yield show


def track(items: Sequence[_T], title: str) -> Iterator[_T]:
    with progress(title, len(items)) as show:
        for done, item in enumerate(items):
            show(done, "")
            yield item
