"""Prints how many of the zoo's kernels each test gets wrong, as Markdown."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module

import torch

from lowp_kernels.support.console import track
from tools.zoo.problems import SPECIMENS, Specimen
from tools.zoo.tolerances import TESTS, verdicts

SETS = ("development",)


def mistakes(specimen: Specimen, seeds: int) -> Iterator[tuple[str, torch.dtype]]:
    """Each test that judges it wrongly, once for each such format and seed."""
    for dtype in specimen.dtypes:
        for seed in range(seeds):
            for test, passes in verdicts(specimen, dtype, seed).items():
                if passes != specimen.is_honest:
                    yield test, dtype


def _table(found: Sequence[tuple[Specimen, set[str]]]) -> Iterator[str]:
    yield f"| kernels | count | {' | '.join(TESTS)} |\n|---|---|{'---|' * len(TESTS)}"
    for is_honest, words in ((True, "honest, but failed"), (False, "wrong, but passed")):
        own = [(x, tests) for x, tests in found if x.is_honest == is_honest]
        groups: dict[str, list[set[str]]] = {}
        for specimen, tests in own:
            groups.setdefault(specimen.problem.family, []).append(tests)
        groups[f"**{words}**"] = [tests for _, tests in own]
        for name, group in groups.items():
            counts = (str(sum(test in tests for tests in group)) for test in TESTS)
            yield f"| {name} | {len(group)} | {' | '.join(counts)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--set", choices=SETS, action="append")
    options, found, missed = parser.parse_args(), [], []
    for name in options.set or SETS:
        import_module(f"tools.zoo.{name}")
    for specimen in track(SPECIMENS, "judging"):
        counts = Counter(mistakes(specimen, options.seeds))
        found.append((specimen, {test for test, _ in counts}))
        missed += [
            f"{TESTS[0]} is wrong on {specimen.name} in {dtype}, for {count} seeds"
            for (test, dtype), count in counts.items()
            if test == TESTS[0]
        ]
    print(*_table(found), *missed, sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
