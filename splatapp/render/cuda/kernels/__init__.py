"""The Triton kernels of the default GPU engine.

They keep to what Triton 3.3 has. Counts, sizes and SH degrees are never specialised on, so that nothing compiles
again as a model grows. No mask is made of a scalar comparison, which Triton's interpreter gets wrong. No kernel
has an argument called `params`, since Triton's launcher uses that name itself.
"""
