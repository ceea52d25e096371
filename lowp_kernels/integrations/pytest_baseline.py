"""The baseline of `pytest --benchmark-compare`: the saved records that a run is compared with.

A test's *error* here is the ULP error that the `lowp` fixture records, and never an exception.
"""

import glob
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import NamedTuple, Self

import pytest
from pytest_benchmark.session import BenchmarkSession

from lowp_kernels.records import pytest_format
from lowp_kernels.records.files import read_run
from lowp_kernels.records.record import Record
from lowp_kernels.support.files import read_json

SELECTION_KEY = "lowp_selection"
"""The key of a saved run's `Selection`. The plugin lowp_pytest repeats it, to avoid this import."""


@dataclass(frozen=True)
class Selection:
    """The tests that a run was asked for. It tells a test that is gone from one that was left out.

    Paths are relative to pytest's root folder, as the ids of tests are.
    """

    paths: Collection[str]
    """The files and folders that were collected."""
    ignored: Collection[str]
    """Patterns for the files and folders inside `paths` that were not collected."""
    left_out: Collection[str]
    """The tests that were collected and never started, as under `-k`."""

    @classmethod
    def of(cls, config: pytest.Config, left_out: Iterable[str]) -> Self:
        """Read the selection from the command line."""

        def from_root(arguments: Iterable[str] | None) -> list[str]:
            paths = ((config.invocation_params.dir / text).resolve() for text in arguments or ())
            return [os.path.relpath(path, config.rootpath.resolve()) for path in paths]

        # --lf leaves files out before they are collected, and does not say which.
        arguments = () if config.getoption("lf", False) else config.args
        ignored = map(glob.escape, from_root(config.getoption("ignore")))
        return cls(
            from_root(text for text in arguments if "::" not in text),
            [*ignored, *from_root(config.getoption("ignore_glob"))],
            frozenset(left_out),
        )

    def as_json(self) -> dict[str, list[str]]:
        return {name: sorted(values) for name, values in vars(self).items()}

    def _has_path(self, text: str) -> bool:
        places = [text, *map(str, PurePath(text).parents)]
        if any(fnmatchcase(place, pattern) for place in places for pattern in self.ignored):
            return False
        # A path of ".." alone is a folder above the root, which holds all of it.
        return any(path in places or {*PurePath(path).parts} == {".."} for path in self.paths)

    def covers(self, test: str) -> bool:
        """Say whether the run would have started this test, if it existed."""
        return test not in self.left_out and self._has_path(test.partition("::")[0])

    def includes(self, other: "Selection") -> bool:
        """Say whether this run is sure to have covered every test that the other covers."""
        return (
            all(map(self._has_path, other.paths))
            and {*self.ignored} <= {*other.ignored}
            and {*self.left_out} <= {*other.left_out}
        )


class SavedRun(NamedTuple):
    """The records of a saved run. With no `selection`, it is taken to have covered every test."""

    name: str
    records: list[Record]
    selection: Selection | None = None


def _read(path: Path) -> SavedRun:
    records = read_run(path).records
    try:
        fields = read_json(path).get(SELECTION_KEY)
        selection = fields and Selection(**{key: frozenset(fields[key]) for key in fields})
    except TypeError:
        raise ValueError(f"cannot read {path}: its {SELECTION_KEY} is damaged") from None
    return SavedRun(path.name, records, selection)


class SavedRuns:
    """The runs that `--benchmark-compare` names, in the storage of a pytest-benchmark session.

    Raises ValueError or OSError if one cannot be read. pytest-benchmark would skip it, and compare
    with an older one.
    """

    def __init__(self, session: BenchmarkSession) -> None:
        self._session = session
        self._is_on_disk = hasattr(session.storage, "path")
        self._named: list[SavedRun] = []
        self._earlier: list[Path] = []
        if not self._is_on_disk:  # It is in Elasticsearch.
            for name, benchmarks in (session.compared_mapping or {}).items():
                run = pytest_format.run_in({"benchmarks": benchmarks.values(), "machine_info": {}})
                self._named.append(SavedRun(str(name), run.records))
        elif session.compare is True:  # The flag names no run, and so means the latest.
            paths = session.storage.query(pytest_format.SAVED_RUN)
            self._named, self._earlier = list(map(_read, paths[-1:])), paths[:-1]
        else:
            self._named = list(map(_read, session.storage.query(session.compare)))
        if not (self._named or session.compare is True):
            raise ValueError(f"no saved run matches {session.compare!r}")

    def _latest_of_any_python(self) -> str | None:
        storage = self._session.storage
        if self._is_on_disk and (paths := storage.query(f"*/{pytest_format.SAVED_RUN}")):
            return str(paths[-1].relative_to(storage.path).with_suffix(""))
        return None

    @property
    def is_storage_empty(self) -> bool:
        return not (self._named or self._latest_of_any_python())

    def why_there_is_none(self) -> str:
        """Explain that no run was found, with the flag that takes another Python's, if any."""
        if other := self._latest_of_any_python():
            return (
                f"there is no saved run for {self._session.machine_id}. "
                f"--benchmark-compare={other} takes another Python's"
            )
        return "there is no saved run"

    def baselines(self, selection: Selection, recorded: Collection[str]) -> list[SavedRun]:
        """List each run to compare with, for a run that has the errors of the `recorded` tests."""
        return [self._filled_in(run, selection, recorded) for run in self._named]

    def _filled_in(
        self, latest: SavedRun, selection: Selection, recorded: Collection[str]
    ) -> SavedRun:
        """Add to the latest run, from earlier ones, the last error of each test that it lacks.

        A test that is not `recorded` now is added only if every later run left it out. If one of
        them covered it and has no record, the test had been removed, and must not fail this run.
        """
        records, names = list(latest.records), [latest.name]
        later = [latest.selection]  # The selections of the runs that were saved after `path`.
        for path in reversed(self._earlier):
            known = {record.test for record in records if record.error}
            # Once a later run covered all of this one, older runs can show no test to be missing.
            is_settled = any(not saved or saved.includes(selection) for saved in later)
            if is_settled and known.issuperset(recorded):
                break
            run = _read(path)
            added = {
                test: record
                for record in run.records
                if record.error and (test := record.test or "") not in known
                if test in recorded or all(saved and not saved.covers(test) for saved in later)
            }
            if added:
                records = [*(x for x in records if x.test not in added), *added.values()]
                names.append(run.name)
            later.append(run.selection)
        return SavedRun(" + ".join(names), records)
