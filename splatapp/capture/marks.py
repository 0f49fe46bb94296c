"""Photos and pixels that a user names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np

from splatapp.capture.images.decode import read_header
from splatapp.capture.images.listing import some_of, spelling
from splatapp.capture.images.orientation import oriented_box, oriented_size, stored_box
from splatapp.capture.undistort import ray_through
from splatapp.capture.views import View
from splatapp.core.errors import InputError
from splatapp.core.faces import photo_name

_GRID = 128


class PhotoNames:
    """Finds a photo by its name, or else without regard to case, extension or folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names, self._by_key = list(names), defaultdict[tuple[int, str], list[str]](list)
        for name in self.names:
            path = PurePosixPath(spelling(name))
            for key in enumerate([name, str(path), str(path.with_suffix("")), path.stem]):
                self._by_key[key].append(name)

    def matches(self, given: str) -> list[str]:
        path = PurePosixPath(spelling(given := given.replace("\\", "/")))
        if not path.name:
            return []
        keys = [
            (0, given),
            (1, str(path)),
            (2, str(path)),
            (2, str(path.with_suffix(""))),
            (3, path.name),
            (3, path.stem),
        ]
        return next((self._by_key[key] for key in keys if key in self._by_key), [])

    def only(self, where: str, given: str) -> str:
        if len(found := self.matches(given)) != 1:
            cause = "several photos have" if found else "no posed photo has"
            raise InputError(f"{where}: {cause} the name {given!r}. Give one such as {some_of(found or self.names)}.")
        return found[0]


def views_by_photo(views: Iterable[View]) -> dict[str, list[View]]:
    photos = defaultdict(list)
    for view in views:
        photos[photo_name(view.name)].append(view)
    return dict(photos)


def rays_through(where: str, views: Sequence[View], pixels: np.ndarray) -> tuple[View, np.ndarray]:  # [1 or 2, 2]
    """Which of one photo's views shows a pixel or a box's two corners, and their x/z and y/z [1 or 2, 2] in it.

    The pixels are as an image viewer shows the photo. That follows its EXIF, and the poses may be of the stored photo.
    """
    view = views[0]
    header = read_header(view.path)
    width, height = oriented_size(header.size, header.orientation)
    if not ((pixels >= 0) & (pixels <= (width, height))).all():
        raise InputError(f"{where}: that is outside {photo_name(view.name)}, which is {width}x{height}.")
    stored = stored_box((*pixels[0], *pixels[-1]), header.size, header.orientation)
    posed = np.reshape(oriented_box(stored, header.size, view.orientation), (2, 2))[: len(pixels)]
    if not view.face:
        return view, np.array([ray_through(view.project, pixel) for pixel in posed])
    view = min(views, key=lambda each: _nearest_ray(each, posed.mean(0))[0])
    rays = np.array([_nearest_ray(view, pixel)[1] for pixel in posed])
    if len(rays) == 1:  # A box may reach beyond the face, and is cut at its edge.
        return view, ray_through(view.project, posed[0], rays[0])[None]
    return view, np.sort(rays, axis=0)


def _nearest_ray(view: View, pixel: np.ndarray) -> tuple[float, np.ndarray]:  # [2] -> pixels, [2]
    """Of a grid over a face: the ray that lands nearest to a pixel of the photo, and how near."""
    rays = (np.indices((_GRID, _GRID)).reshape(2, -1) + 0.5) * 2 / _GRID - 1
    misses = np.nan_to_num(np.linalg.norm(np.transpose(view.project(*rays)) - pixel, axis=1), nan=np.inf)
    return float(misses.min()), rays[:, misses.argmin()]
