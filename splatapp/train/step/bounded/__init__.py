"""The step of a lone rank on a `BoundedEngine`, which never waits for the device: its capacity, and its replay."""
