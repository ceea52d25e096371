"""The math functions and arithmetic."""
