"""Captures that hold a COLMAP model."""
