"""`splat render`."""


def render() -> None:
    raise NotImplementedError
