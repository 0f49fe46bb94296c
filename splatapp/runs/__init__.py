"""Internal: the run folder, and typed access to all that it stores. Nothing here trains or runs a user's code."""
