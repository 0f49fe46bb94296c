"""The built-in strategies, one module each. `splatapp/config/strategies.py` lists them."""
