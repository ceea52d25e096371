"""Interpolation and its transpose."""
