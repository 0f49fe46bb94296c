"""Internal: makes edited splat files, meshes and videos from a model."""
