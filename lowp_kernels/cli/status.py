"""Exit statuses, and the one-line messages that go with them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lowp_kernels.report.rows import plain
from lowp_kernels.support.files import check_writable

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


class UsageError(Exception):
    """The user's mistake, which is shown without a traceback."""


@contextmanager
def checking_arguments() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def check_output(flag: str, path: Path | None) -> None:
    """A flag taken for a switch would get the results file that follows it."""
    if path and path.suffix.lower() in (".json", ".lowp"):
        raise UsageError(f"{flag} takes the file to write, and {path} looks like one of results")
    if path:
        check_writable(path)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)
