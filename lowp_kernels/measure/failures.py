"""The status and the reason that a record gets when its backend raises."""

import traceback

from lowp_kernels.plugin._backend import InvalidKernelError, UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.records.record import Status
from lowp_kernels.support.names import one_line


def failure_of(error: BaseException, source: str) -> tuple[Status, str]:
    """Classify an exception. If it passed through the backend's file, the reason has the line."""
    if isinstance(error, UnavailableError):
        # The message reads "backend 'x' is unavailable: why", and a record needs only the why.
        return "unavailable", str(error).partition(" is unavailable: ")[2]
    if isinstance(error, UnsupportedError | NotImplementedError):
        return "unsupported", " ".join(str(error).split()) or "not implemented"
    if isinstance(error, InvalidKernelError):
        return "invalid", str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file_of(source)]
    return "error", f"{one_line(error)} (line {lines[-1]})" if lines else one_line(error)
