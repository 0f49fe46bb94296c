"""`splat sweep`: expands a file into a grid of runs (its cells), checks them, and trains each in a process."""
