"""What the viewer shows: a stored model or a run in progress, and its photos."""
