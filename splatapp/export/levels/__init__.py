"""Levels of detail: a scene cut into cells, each level with half the Gaussians of the last."""
