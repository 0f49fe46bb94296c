"""Videos, as a source of photos."""
