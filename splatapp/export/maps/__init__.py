"""Orthophotos, height maps and point clouds, for `splat map`."""
