"""Internal: the browser viewer."""
