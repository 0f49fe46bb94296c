"""Tiny scenes that check an engine before it trains."""
