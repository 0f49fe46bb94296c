"""`splat doctor`: what this machine has, and whether each engine works on it."""
