"""Periodic work between steps. Each hook says when it is due."""
