"""Print how many of the zoo's kernels each test gets wrong, as Markdown."""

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

SETS = "development", "held_out", "beyond_rounding", "other_inputs"


def mistakes(specimen: Specimen, seeds: int) -> Iterator[tuple[str, torch.dtype, int]]:
    """Yield each test that judges the kernel wrongly, with the format and the seed."""
    for dtype, seed in product(specimen.dtypes, range(seeds)):
        for test, passes in verdicts(specimen, dtype, seed).items():
            if passes != specimen.is_honest:
                yield test, dtype, seed


def _table(tallies: Mapping[Specimen, Counter[str]], seeds: int) -> Iterator[str]:
    yield f"| | kernels | trials | {' | '.join(TESTS)} |\n|---|---|---|{'---|' * len(TESTS)}"
    for is_honest, words in ((True, "honest, but failed"), (False, "wrong, but passed")):
        specimens = [x for x in tallies if x.is_honest == is_honest]
        groups = {f"**{words}**": specimens}
        for specimen in specimens:
            groups.setdefault(specimen.problem.family, []).append(specimen)
        for name, group in groups.items():
            trials = seeds * sum(len(x.dtypes) for x in group)
            counts = len(group), trials, *(sum(tallies[x][test] for x in group) for test in TESTS)
            yield f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |"


def main() -> int:
    """Return 1 if `lk.check` fails an honest kernel, or passes a wrong one even with its search."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", choices=SETS, action="append")
    options = parser.parse_args()
    tallies, notes = {}, []
    status = 0
    for name in options.set or SETS:
        import_module(f"tools.zoo.{name}")
    for specimen in track(SPECIMENS, "judging"):
        misjudged = list(mistakes(specimen, options.seeds))
        tallies[specimen] = Counter(test for test, _, _ in misjudged)
        for _, dtype, seed in (mistake for mistake in misjudged if mistake[0] == TESTS[0]):
            is_caught = not specimen.is_honest and ours(specimen, dtype, seed, search=True) is False
            status |= not is_caught
            text = f"{TESTS[0]} is wrong on {specimen.name} in {dtype}, with seed {seed}."
            notes.append(f"{text} Its search finds the fault." if is_caught else text)
    print(*_table(tallies, options.seeds), *notes, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
