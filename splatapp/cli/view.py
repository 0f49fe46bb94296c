"""`splat view`."""


def view() -> None:
    raise NotImplementedError
