"""Internal: the training loop and all that surrounds it."""
