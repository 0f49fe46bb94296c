"""Tensor primitives: jagged batches, compact indices, uploads that do not wait, and keyed random numbers."""
