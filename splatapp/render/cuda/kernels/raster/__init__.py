"""The rasteriser: splats are binned to tiles, and one warp blends each tile. docs/gpu.md explains the design."""
