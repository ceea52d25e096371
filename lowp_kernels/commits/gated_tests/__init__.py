"""pytest tests as benchmarks: each call of `lk.check` or of the `lowp` fixture is one case."""
