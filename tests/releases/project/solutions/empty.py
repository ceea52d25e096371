"""Is unjudged, as it defines no ModelNew."""
