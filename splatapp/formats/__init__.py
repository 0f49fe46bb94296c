"""Internal: file formats for splats, meshes, checkpoints, snapshots and training curves."""
