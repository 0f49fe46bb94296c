"""Pictures that a page of the report or of the viewer holds within itself."""

import base64
import io

from PIL import Image


def jpeg_data_url(image: Image.Image, longest_side: int, quality: int) -> str:
    """A URL that holds `image` itself. An image larger than `longest_side` pixels is first shrunk, in place."""
    image.thumbnail((longest_side, longest_side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
