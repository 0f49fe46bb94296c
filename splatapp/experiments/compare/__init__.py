"""Finished runs side by side: as a table, as files and as a plot."""
