"""Private. Records as tables and pages."""
