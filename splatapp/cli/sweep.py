"""`splat sweep`."""


def sweep() -> None:
    raise NotImplementedError
