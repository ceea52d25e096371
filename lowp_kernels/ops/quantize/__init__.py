"""Block-scaled quantization, and its inverse."""
