"""Helpers for the HTML of the report and of the viewer."""

import base64
import functools
import io

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


@functools.cache
def templates(package: str, folder: str = ".") -> Environment:
    """The Jinja templates in a folder of `package`. They escape every value, so users' text cannot become markup."""
    return Environment(
        loader=PackageLoader(package, folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def jpeg_data_url(image: Image.Image, longest_side: int, quality: int) -> str:
    """A URL that holds `image` itself. An image larger than `longest_side` pixels is first shrunk, in place."""
    image.thumbnail((longest_side, longest_side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
