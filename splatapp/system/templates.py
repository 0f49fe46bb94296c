"""The Jinja templates of the pages that splatapp writes."""

import functools

from jinja2 import Environment, PackageLoader, StrictUndefined


@functools.cache
def templates(package: str) -> Environment:
    """The Jinja templates in the folder of `package`. They escape every value, so users' text cannot become markup."""
    return Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
