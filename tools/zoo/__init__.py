"""Honest and subtly wrong kernels, on which `lk.check` and the usual tolerances stand trial."""
