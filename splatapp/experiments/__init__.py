"""Internal: sweeps, scoring, comparison and reports."""
