"""`splat evaluate`."""


def evaluate() -> None:
    raise NotImplementedError
