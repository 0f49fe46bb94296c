"""`splat compare`."""


def compare() -> None:
    raise NotImplementedError
