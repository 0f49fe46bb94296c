"""The GPU tests, then our training beside the usual way to use gsplat. See docs/gpu.md."""
