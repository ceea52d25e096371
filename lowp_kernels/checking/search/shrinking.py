"""*Shrinks* a failing input: halves its axes for as long as the same fault shows."""

from lowp_kernels.checking.search.attempts import Attempt, Attempts
from lowp_kernels.checking.search.change import Change


def shrunk(attempts: Attempts, failure: Attempt, most_steps: int) -> Attempt:
    """Give the smallest failure that these many steps find, or one that has lost the device."""
    if failure.change.kind in ("indices", "lengths", "unread places"):
        return failure  # Their lines name places and values that hold only at the given sizes.
    steps = 0
    for axis in attempts.plan.axes.found:
        while (length := failure.change.lengths.get(axis, axis.length)) > 1 and steps < most_steps:
            steps += 1
            lengths = {**failure.change.lengths, axis: (length + 1) // 2}
            smaller = attempts.make(failure.change._replace(lengths=lengths))
            if smaller.status == "device lost":
                return smaller
            if smaller.status != "failed" or smaller.fault != failure.fault:
                break
            # If the new sizes fail without the change that is to blame, that is another fault.
            others = {x: n for x, n in lengths.items() if n < x.length}
            if failure.change.lines or others != lengths:
                control = attempts.make(Change("sizes", lengths=others))
                if control.status == "device lost":
                    return control
                if control.status == "failed":
                    break
            failure = smaller
    return failure
