"""Prints how many of the zoo's kernels each test gets wrong, as Markdown."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import product

import torch

from lowp_kernels.support.console import track
from tools.zoo.problems import SPECIMENS, Specimen
from tools.zoo.tolerances import TESTS, ours, verdicts

SETS = "development", "held_out"


def mistakes(specimen: Specimen, seeds: int) -> Iterator[tuple[str, torch.dtype, int]]:
    """Each test that judges it wrongly, with the format and the seed."""
    for dtype, seed in product(specimen.dtypes, range(seeds)):
        for test, passes in verdicts(specimen, dtype, seed).items():
            if passes != specimen.is_honest:
                yield test, dtype, seed


def _table(found: Mapping[Specimen, Counter[str]], seeds: int) -> Iterator[str]:
    yield f"| | kernels | trials | {' | '.join(TESTS)} |\n|---|---|---|{'---|' * len(TESTS)}"
    for is_honest, words in ((True, "honest, but failed"), (False, "wrong, but passed")):
        own = [x for x in found if x.is_honest == is_honest]
        groups = {f"**{words}**": own}
        for specimen in own:
            groups.setdefault(specimen.problem.family, []).append(specimen)
        for name, group in groups.items():
            trials = seeds * sum(len(x.dtypes) for x in group)
            counts = len(group), trials, *(sum(found[x][test] for x in group) for test in TESTS)
            yield f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |"


def main() -> int:
    """Fails if `lk.check` fails an honest kernel, or passes a wrong one even with its search."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--set", choices=SETS, action="append")
    options, found, notes, status = parser.parse_args(), {}, [], 0
    for name in options.set or SETS:
        import_module(f"tools.zoo.{name}")
    for specimen in track(SPECIMENS, "judging"):
        own = list(mistakes(specimen, options.seeds))
        found[specimen] = Counter(test for test, _, _ in own)
        for _, dtype, seed in (mistake for mistake in own if mistake[0] == TESTS[0]):
            is_found = not specimen.is_honest and ours(specimen, dtype, seed, search=True) is False
            status |= not is_found
            text = f"{TESTS[0]} is wrong on {specimen.name} in {dtype}, with seed {seed}."
            notes.append(text + " Its search finds the fault." * is_found)
    print(*_table(found, options.seeds), *notes, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
