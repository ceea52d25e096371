"""Exit statuses, and the one-line messages that go with them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lowp_kernels.report.rows import plain

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


class UsageError(Exception):
    """The user's mistake, which is shown without a traceback."""


@contextmanager
def checking_arguments() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)
