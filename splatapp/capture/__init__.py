"""Internal: opens captures, which are posed photos and sparse points, and runs SfM on photos that have no poses."""
