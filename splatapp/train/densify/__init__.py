"""Internal: density control. A strategy says what to prune and multiply; `Population` does it on any ranks."""
