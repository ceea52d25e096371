"""Sweeps: the error of an elementwise op on every input, or on a sample if those are too many."""
