"""One training step: its batch, its settings, its collectives and its result."""
