"""Internal: the value types and primitives that every other layer builds on."""
