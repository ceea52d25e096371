"""Tasks and solutions in KernelBench's format."""
