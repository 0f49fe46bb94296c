"""Internal: training. `loop.py` is the algorithm, `step/step.py` is one step of it, and `run.py` runs a whole job."""
