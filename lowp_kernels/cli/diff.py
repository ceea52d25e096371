"""`lowp diff`."""

from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument


def diff(
    old: Annotated[Path, argument("OLD.json", "The results to hold to.")],
    new: Annotated[Path, argument("NEW.json", "The results to judge.")],
    markdown: options.Markdown = None,
    junit: options.Junit = None,
) -> int:
    """Fail if stored results are less accurate or slower than earlier ones.

    The files come from `lowp compare --json`, `lowp check --json`, asv or pytest-benchmark.
    """
    from lowp_kernels.records.files import read_run
    from lowp_kernels.regression.diff import diff as compare_runs
    from lowp_kernels.regression.settings import load_settings
    from lowp_kernels.regression.verdict import Comparison
    from lowp_kernels.report.outputs import VerdictOutputs

    outputs, names = VerdictOutputs(markdown, junit, old, new), (str(old), str(new))
    try:
        given = read_run(old), read_run(new), names, load_settings(Path.cwd())
    except (OSError, ValueError) as error:
        return outputs.publish(Comparison(*names, problems=[str(error)]))
    return outputs.publish(compare_runs(*given))
