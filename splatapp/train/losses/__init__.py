"""The terms of the loss. `registry.py` lists them."""
