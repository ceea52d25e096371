"""Private. A case becomes a record: inputs, error, timing and workers."""
