"""Time cpp beside its peers, and format the results as rows of Markdown tables."""

import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.measure.compare import compare
from lowp_kernels.measure.truth import CaseTruth

SIZES = ("1024x1024", "4096x4096")
HEADER = """| geometric mean (slowest) | one thread | all threads | % of bandwidth |
|---|---|---|---|"""
BOTH_LAYOUTS = ("contiguous", "channels_last")


class Ratio(NamedTuple):
    """A peer's time on one case, over that of cpp's chosen kernel and of its fast one."""

    case: Label
    peer: str
    speedup: float
    bandwidth_share: float | None
    fast_speedup: float | None = None


def select(**choice: Sequence[str]) -> list[Case]:
    """Select cases, by default on normal, contiguous data, on one thread and on all."""
    settings = {"inputs": ["normal"], "layouts": ["contiguous"], "threads": ["1", "all"], **choice}
    return select_cases(Choice(**settings))


def measure_ratios(
    cases: Sequence[Case], peers: Sequence[str] = ("torch",), accuracy: str = "exact"
) -> list[Ratio]:
    """Time each case on cpp and on the peers, and return a Ratio for each peer that ran it."""
    ratios = []
    truth = CaseTruth()
    with BackendWorkers.here(["cpp", *peers], timeout=300) as workers:
        for case in cases:
            records = compare(workers, truth, case, [])
            ours = next(record for record in records if record.accuracy == accuracy)
            assert ours.promise_kept, ours
            assert ours.seconds
            fast = next(
                (r.seconds for r in records if r.accuracy == "fast" and r.promise_kept), None
            )
            ratios += [
                Ratio(
                    r.case,
                    r.backend,
                    r.seconds / ours.seconds,
                    ours.bandwidth_share,
                    fast and r.seconds / fast,
                )
                for r in records
                if r.seconds and r.backend != "cpp"
            ]
    return ratios


def beside_fastest(ratios: Sequence[Ratio]) -> list[Ratio]:
    """Keep each case's ratio to the fastest of its peers."""
    slowest_first = sorted(ratios, key=lambda r: r.speedup, reverse=True)
    return list({r.case.id: r for r in slowest_first}.values())


def table_row(title: str, ratios: Sequence[Ratio]) -> str:
    """Format a row under HEADER: the mean and least speed-ups, and the share of bandwidth.

    Each case counts once, beside its fastest peer.
    """
    ratios = beside_fastest(ratios)
    alone, shared = ([r for r in ratios if r.case.threads == n] for n in ("1", "all"))
    speedups = ([r.speedup for r in column] for column in (alone, shared))
    cells = [f"{statistics.geometric_mean(c):.2f}× ({min(c):.2f}×)" if c else "" for c in speedups]
    shares = [r.bandwidth_share for r in alone if r.bandwidth_share]
    cells.append(f"{statistics.geometric_mean(shares):.0%}" if shares else "")
    return f"| {title} | {' | '.join(cells)} |"


def in_turns(*calls: Callable[[], object], number: int) -> list[float]:
    """Time the calls in turns, so that all meet the same noise, and return each one's median."""
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(21)]
    return [statistics.median(times) / number for times in zip(*rounds, strict=True)]


def on_threads(calls: Sequence[Callable[[], object]], number: int) -> Iterator[list[float]]:
    """Yield the calls' times on one thread, and then on all."""
    for threads in (1, None):
        lk.set_num_threads(threads)
        torch.set_num_threads(lk.get_num_threads())
        yield in_turns(*calls, number=number)
