"""`splat prepare`."""


def prepare() -> None:
    raise NotImplementedError
