"""The parts of `splat train` that load torch: starting its ranks, and showing its progress."""
