"""Unwraps a mesh, and bakes a texture for it from photos."""
