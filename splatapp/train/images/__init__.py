"""The photos that a rank trains on, on the host and on its GPU."""
