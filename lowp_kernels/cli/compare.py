"""`lowp compare`."""

import signal
from functools import partial

from lowp_kernels.cli import options
from lowp_kernels.cli.status import BAD_USAGE, checking_arguments, say


def compare(
    op: options.Op = None,
    dtype: options.Dtype = None,
    case: options.CaseId = None,
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
    json: options.Json = None,
    html: options.Html = None,
    timeout: options.Timeout = 60,
) -> int:
    """Measure backends side by side, on speed and on error against the exact result.

    With no --op, a telling selection runs. With one, all of that op's cases run.
    """
    from lowp_kernels.cli.outputs import check_outputs, exit_status, note_unavailable, publish
    from lowp_kernels.cli.progress import track
    from lowp_kernels.cli.selection import at_work, choose_cases
    from lowp_kernels.measure import compare as measure
    from lowp_kernels.measure.team import Team
    from lowp_kernels.measure.umpire import Umpire
    from lowp_kernels.ops.definition import ReferenceFaultError
    from lowp_kernels.report.terminal import print_records

    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads, case)
    with checking_arguments():
        team = Team.here(backend or (), options.check_timeout(timeout))
        accuracies = options.accuracies_of(accuracy)
    check_outputs(json, html)

    with at_work(team, partial(choose_cases, choice, len(team.sources))) as cases:
        note_unavailable(team)
        cases = cases if op or case else team.served(cases)
        run, umpire = measure.start_run(team), Umpire()
        try:
            for chosen in track(cases, "measuring"):
                run.records += measure.compare(team, umpire, chosen, accuracies)
            run.complete = True
        except KeyboardInterrupt:
            # A second Ctrl-C must not cost the rows either.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            say("interrupted: keeping the cases measured so far")
        except (MemoryError, ReferenceFaultError) as error:
            cause = "out of memory" if isinstance(error, MemoryError) else error
            say(f"error: {cause}" + ": keeping the cases measured so far" * bool(run.records))
            if run.records:
                publish(run, json, html, print_records)
            return BAD_USAGE
    if run.records or run.complete:
        publish(run, json, html, print_records)
    return exit_status(run, team)
