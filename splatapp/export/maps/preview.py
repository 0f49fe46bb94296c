"""A picture for those without a GIS: the orthophoto beside the shaded heights, with a scale bar."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from splatapp.export import ramps
from splatapp.export.maps.raster import Tile

_PAPER, _INK, _MARGIN, _FOOT = (245, 245, 243), (30, 32, 36), 24, 64
_HEIGHTS = ramps.Ramp("viridis")
_NARROWEST = 420


def preview_of(
    tile: Tile, valid: np.ndarray, units: tuple[float, float], *, has_north: bool
) -> Image.Image:  # [H, W] bool
    """`units` are the metres in the map's unit, across and up."""
    cell, heights = tile.grid.cell * units[0], tile.heights * units[1]
    low, high = np.quantile(heights[valid], [0.01, 0.99]).tolist() if valid.any() else (0.0, 0.0)
    south, east = (np.nan_to_num(x) for x in np.gradient(np.pad(heights, 1, "edge"), cell))
    light = ((1 + 0.7 * (east + south)) / np.sqrt(2 * (1 + east**2 + south**2)))[1:-1, 1:-1]  # from the north-west
    shaded = 255 * _HEIGHTS((heights - low) / max(high - low, 1e-9)) * (0.5 + 0.7 * light.clip(0, 1))[..., None]
    width, height = max(tile.grid.width, _NARROWEST), tile.grid.height
    page = Image.new("RGB", (2 * width + 3 * _MARGIN, height + 2 * _MARGIN + _FOOT), _PAPER)
    for index, pixels in enumerate((tile.color, shaded.clip(0, 255).astype(np.uint8))):
        page.paste(Image.fromarray(pixels), (_MARGIN + index * (width + _MARGIN), _MARGIN), Image.fromarray(valid))
    pen, font, top = ImageDraw.Draw(page), ImageFont.load_default(16), height + 2 * _MARGIN
    power = 10 ** math.floor(math.log10(width * cell / 3))
    bar = power * max(factor for factor in (1, 2, 5) if factor * power <= width * cell / 2.999)
    pen.rectangle((_MARGIN, top, _MARGIN + bar / cell, top + 8), _INK)
    pen.text((_MARGIN, top + 16), f"{bar:g} m{'.  North is up.' if has_north else ''}", _INK, font)
    left, length = width + 2 * _MARGIN, 300
    page.paste(
        Image.fromarray((255 * _HEIGHTS(np.tile(np.linspace(0, 1, length), (9, 1)))).astype(np.uint8)), (left, top)
    )
    digits = max(0, 1 - math.floor(math.log10(max(high - low, 1e-3))))
    pen.text((left, top + 16), f"{low:.{digits}f} m", _INK, font)
    pen.text((left + length, top + 16), f"{high:.{digits}f} m", _INK, font, "ra")
    return page
