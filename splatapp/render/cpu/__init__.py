"""Internal: the CPU engine, in Numba with explicit SIMD."""
