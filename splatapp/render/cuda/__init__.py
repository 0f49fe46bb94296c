"""Internal: the two engines for NVIDIA GPUs. Both sort and rasterise with gsplat."""
