"""Private. The schema of a record, the files that hold records, and the store."""
