"""`make zoo`: honest and subtly wrong kernels, to count the mistakes of `lk.check` and allclose."""
