"""`splat mesh`."""


def mesh() -> None:
    raise NotImplementedError
