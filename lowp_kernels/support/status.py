"""The exit statuses of the `lowp` command, and its warnings and errors on standard error."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lowp_kernels.support.names import plain

FAILED = 1  # A verdict: a kernel broke its promise, or regressed.
BAD_USAGE = 2  # The command could not do its job.
INTERRUPTED = 130  # What shells report for Ctrl-C.


class UsageError(ValueError):
    """The user's mistake, which is shown without a traceback."""


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Treat a TypeError or ValueError in the block as the user's mistake."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def validate_timeout(timeout: float, flag: str) -> float:
    """Refuse seconds that are not positive, or over a rough limit of 11 days. NaN fails too."""
    if not 0 < timeout <= 1e6:
        raise UsageError(f"{flag} must be above 0 and at most 1000000, not {timeout:g}")
    return timeout


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def logs_silenced() -> Iterator[None]:
    """Turn logging off in the block, for a library whose logs only repeat our messages."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _report(error: BaseException) -> None:
    if isinstance(error, MemoryError):
        say("error: out of memory")
    elif isinstance(error, UsageError | OSError):
        say(f"error: {error}")
    elif not isinstance(error, SystemExit):  # Rich and Typer exit with 1 on a closed pipe.
        traceback.print_exception(error)
        say("error: this is a fault in lowp-kernels")


def status_of(command: Callable[[], int]) -> int:
    """Run a command and return its exit status. An exception gives 2, as 1 is a verdict."""
    # SIGTERM raises KeyboardInterrupt, so that a terminated run keeps its results as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        try:
            return command()
        finally:
            _flush_output()
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:
        with suppress(OSError):
            _report(error)
        return BAD_USAGE


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Python would flush again at exit, fail, and change the status, so the rest goes to
        # /dev/null.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(f"cannot write to standard output: {error.strerror}") from None
