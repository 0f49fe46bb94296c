"""`splat doctor`."""


def doctor() -> None:
    raise NotImplementedError
