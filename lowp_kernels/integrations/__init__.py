"""Private. The plugins for asv and pytest."""
