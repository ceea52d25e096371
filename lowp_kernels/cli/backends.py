"""The command `lowp backends`."""

from lowp_kernels.cli import options
from lowp_kernels.support.status import BAD_USAGE


def backends(backend: options.Backend = None, timeout: options.Timeout = 30) -> int:
    """List the backends, what they offer, and why any is unavailable."""
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.report.terminal import print_backends
    from lowp_kernels.support.console import make_console

    with BackendWorkers.here(backend, timeout) as workers:
        print_backends(make_console(), workers.backends)
    return BAD_USAGE if workers.lacks_a_named_backend else 0
