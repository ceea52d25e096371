"""An elementwise op measured on every input, or on a sample where those are too many."""
