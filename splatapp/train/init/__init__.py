"""Internal: the Gaussians that a run starts from."""
