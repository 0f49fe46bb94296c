"""Internal: splat files and checkpoint files."""
