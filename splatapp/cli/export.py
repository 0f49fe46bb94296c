"""`splat export`."""


def export() -> None:
    raise NotImplementedError
