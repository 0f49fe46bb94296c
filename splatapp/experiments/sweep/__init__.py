"""Many runs from one file: the grid, its checks, and the processes that train it."""
