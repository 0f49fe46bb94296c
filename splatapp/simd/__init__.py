"""Internal: what CPU kernels are written with: vectors, pointers, threads and buffers."""
