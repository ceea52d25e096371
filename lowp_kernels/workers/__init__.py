"""Private. Worker processes: their start, deadline, crash and end."""
