"""Internal: what goes out: edited splat files, meshes and video."""
