"""Private. Kernels and models judged against their own eager code, with no tolerance given."""
