"""Gaussian-splatting reconstruction."""
