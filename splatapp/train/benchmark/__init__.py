"""`splat doctor --benchmark`: the time of a training step on each engine, with no capture."""
