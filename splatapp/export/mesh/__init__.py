"""Triangle meshes, fused from a model's rendered depth."""
