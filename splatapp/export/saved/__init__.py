"""Applies the edits that are saved with a run or a splat file. `runs/edits.py` reads and writes them."""
