"""Niantic's SPZ files."""
