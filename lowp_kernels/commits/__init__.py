"""Private. Commits and releases: their checkouts and builds, and the gate between two."""
