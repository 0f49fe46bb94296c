"""Densification. A strategy says what to prune and multiply, and `Population` does it on any number of ranks."""
