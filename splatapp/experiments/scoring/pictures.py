"""A model's renders of a capture's views, beside their photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from splatapp.capture.capture import View
from splatapp.capture.photos import load_photos
from splatapp.core.camera import downscaled
from splatapp.core.config import Config
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.core.simd.threads import thread_count
from splatapp.render.engine import Color
from splatapp.render.painter import Painter
from splatapp.train.evaluate import backdrop

_LOADED_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    render: Tensor  # [3, H, W] in 0..1, on the host
    photo: Photo
    background: Color

    @property
    def truth(self) -> Tensor:  # [3, H, W] in 0..1
        return self.photo.over(self.background) / 255

    @property
    def judged(self) -> Tensor:  # [3, H, W] in 0..1
        """The render, with the photo itself where a mask says not to look."""
        kept = self.photo.kept
        return self.render if kept is None else self.render.where(kept > 127, self.truth)


def draw_pairs(painter: Painter, views: Sequence[View], config: Config) -> Iterator[Pair]:
    coordinates = Coordinates(painter.model.origin)
    for first in range(0, len(views), _LOADED_AT_ONCE):
        batch = views[first : first + _LOADED_AT_ONCE]
        cameras = [downscaled(view.camera, config.downscale or 1) for view in batch]
        for view, camera, photo in zip(batch, cameras, load_photos(batch, cameras, thread_count()), strict=True):
            background = backdrop(config, photo)
            render = painter.draw(coordinates.camera(camera), background).color.clamp(0, 1)
            yield Pair(view.name, render, photo, background)


def as_image(color: Tensor) -> Image.Image:  # [3, H, W] in 0..1
    return Image.fromarray((255 * color).round().byte().permute(1, 2, 0).contiguous().numpy())
