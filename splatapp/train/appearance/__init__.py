"""Stages that turn a render into what its photo would show, before the loss. `registry.py` lists them."""
