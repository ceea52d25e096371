"""Private. Number formats, rounding to them, and views between NumPy, torch and CuPy."""
