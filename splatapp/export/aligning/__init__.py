"""Finds a scene's scale, level, north and place on Earth, for `splat align`."""
