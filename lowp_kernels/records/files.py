"""Results files as users bring them: our runs and checks, asv's and pytest-benchmark's."""

from pathlib import Path

from lowp_kernels.records import check_format, pytest_format
from lowp_kernels.records.lowp_format import NewerFormatError, run_from_json
from lowp_kernels.records.record import Run
from lowp_kernels.support.files import read_json


def parse_run(path: Path) -> Run:
    """Read a results file of any kind, told by its keys. Raises ValueError without the path."""
    document = read_json(path)
    keys = document.keys() if isinstance(document, dict) and "format" not in document else set()
    if keys & {"result_columns", "commit_hash"}:
        from lowp_kernels.records import asv_format  # asv is slow to import.

        return asv_format.run_in(asv_format.load(path))
    if keys >= {"benchmarks", "machine_info"}:
        return pytest_format.run_in(document)
    if isinstance(document, dict) and "checks" in document:
        return check_format.run_in(document)
    return run_from_json(document)


def read_run(path: Path) -> Run:
    """Read a results file of any kind. Raises a ValueError or OSError that names the file."""
    try:
        return parse_run(path)
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        kind = NewerFormatError if isinstance(error, NewerFormatError) else ValueError
        raise kind(f"cannot read {path}: {error}") from None
