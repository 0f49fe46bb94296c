"""Scores of a stored model on held-out photos."""
