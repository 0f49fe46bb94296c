"""The Gaussians that a run starts from."""
