"""Internal: the CUDA engine, on gsplat's low-level ops."""
