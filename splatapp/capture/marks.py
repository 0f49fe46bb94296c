"""Photos and pixels that a user names."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np

from splatapp.capture.images.decode import read_header
from splatapp.capture.images.listing import some_of, spelling
from splatapp.capture.images.orientation import oriented_box, oriented_size, stored_box
from splatapp.capture.undistort import ray_through
from splatapp.capture.views import View
from splatapp.core.errors import InputError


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


def rays_through(where: str, view: View, pixels: np.ndarray) -> np.ndarray:  # [1 or 2, 2] -> the same, x/z and y/z
    """Of a pixel, or of a box's two corners, as an image viewer shows the photo.

    That follows its EXIF, and the poses may be of the photo as it is stored.
    """
    header = read_header(view.path)
    width, height = oriented_size(header.size, header.orientation)
    if not ((pixels >= 0) & (pixels <= (width, height))).all():
        raise InputError(f"{where}: that is outside {view.name}, which is {width}x{height}.")
    stored = stored_box((*pixels[0], *pixels[-1]), header.size, header.orientation)
    posed = np.reshape(oriented_box(stored, header.size, view.orientation), (2, 2))[: len(pixels)]
    return np.array([ray_through(view.lens, pixel) for pixel in posed])
