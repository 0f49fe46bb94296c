"""Captures that are described by a transforms.json."""
