"""Fractional max pooling."""
