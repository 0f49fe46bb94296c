"""Loads photos undistorted and resized, to match their pinhole cameras."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import grid_sample

from splatapp.capture.faces import Face
from splatapp.capture.images.cutouts import cut_out
from splatapp.capture.images.pixels import read_pixels
from splatapp.capture.lens import EQUIRECTANGULAR, Lens
from splatapp.capture.views import View
from splatapp.core.camera import Camera
from splatapp.core.faces import FACE_NAMES
from splatapp.core.photo import Photo

# Bicubic sampling aliases visibly only when it shrinks by more than this; until then it needs no prefilter.
_PREFILTER_BELOW_SCALE = 0.9
_BAND_PIXELS = 1 << 16
_CACHED_GRIDS = 2
_PHOTOS_AT_ONCE = 4  # that are cut into faces: each is decoded once, on a thread of its own
_WRAP = 2  # columns that a panorama is continued by, as far as a bicubic filter reaches
_LOWEST_UNMASKED_LEVEL = 250  # a partly masked pixel holds some of what is to be ignored


class _Mapping(NamedTuple):
    """A lens and the pinhole to undistort it to, which is all that a sampling grid depends on."""

    lens: Lens
    face: Face | None
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int


def _mapping(view: View, k: Camera) -> _Mapping:
    return _Mapping(view.lens, view.face, k.fx, k.fy, k.cx, k.cy, k.width, k.height)


def load_photos(views: Sequence[View], cameras: Sequence[Camera], threads: int) -> list[Photo]:
    """Each view's photo, for the size and intrinsics of the matching camera."""
    load, order = PhotoLoader(), loading_order(zip(views, cameras, strict=True))
    # When a photo fails, `map` cancels those not yet started, so the error comes at once.
    with ThreadPoolExecutor(max(1, threads)) as pool:
        photos = dict(zip(order, pool.map(lambda index: load(views[index], cameras[index]), order), strict=True))
    return [photos[index] for index in range(len(views))]


def loading_order(sources: Iterable[tuple[View, Camera]]) -> list[int]:
    """Indices that put photos with one sampling grid together, and a photo's faces, so that small caches are enough."""
    groups: dict[_Mapping | Lens, dict[Path, list[int]]] = {}
    for index, (view, camera) in enumerate(sources):
        groups.setdefault(view.lens if view.face else _mapping(view, camera), {}).setdefault(view.path, []).append(
            index
        )
    order = []
    for photos in (list(group.values()) for group in groups.values()):
        for start in range(0, len(photos), _PHOTOS_AT_ONCE):
            order += sorted(index for indices in photos[start : start + _PHOTOS_AT_ONCE] for index in indices)
    return order


class PhotoLoader:
    """Loads one photo per call, and caches undistortion grids between calls. It is thread-safe."""

    def __init__(self) -> None:
        self._undistorter_for, self._lock = lru_cache(_CACHED_GRIDS)(_Undistorter), threading.Lock()
        self._cutter_for = lru_cache(len(FACE_NAMES))(_Undistorter)
        self._shared = lru_cache(2 * _PHOTOS_AT_ONCE)(lambda path, size: _SharedPixels())

    def __call__(self, view: View, camera: Camera) -> Photo:
        if view.lens.is_pinhole:
            planes, mask = read_pixels(view, (camera.width, camera.height))
        else:
            size = _prefiltered_size(mapping := _mapping(view, camera))
            with self._lock:
                undistort = (self._cutter_for if view.face else self._undistorter_for)(mapping)
                source = self._shared(view.path, size) if view.face else _SharedPixels()
            planes, mask = source.read(view, size)
            planes, mask = undistort(planes), None if mask is None else undistort(mask[None])[0]
            if undistort.held is not None:
                mask = undistort.held if mask is None else mask & undistort.held
        if view.cutout:
            planes, mask = cut_out(planes, mask, view.cutout)
        color, alpha = planes[:3], planes[3].copy() if len(planes) == 4 else None
        # Sharp filters overshoot, and no colour can be brighter than its own coverage.
        color = color.copy() if alpha is None else np.minimum(color, alpha, order="C")
        mask = None if mask is None else (mask >= _LOWEST_UNMASKED_LEVEL) * np.uint8(255)
        return Photo(torch.from_numpy(color), _unless_all_255(alpha), _unless_all_255(mask))


def _unless_all_255(plane: np.ndarray | None) -> torch.Tensor | None:
    return None if plane is None or plane.min() == 255 else torch.from_numpy(plane)


def _prefiltered_size(mapping: _Mapping) -> tuple[int, int]:
    """The size at which the photo has the output's resolution on the optical axis."""
    lens = mapping.lens
    x, y = min(1.0, mapping.fx / lens.fx), min(1.0, mapping.fy / lens.fy)
    if mapping.face:  # Faces round their sizes differently, and should still share one decoding.
        x = y = 2 ** (round(8 * np.log2(max(x, y))) / 8)
    if min(x, y) >= _PREFILTER_BELOW_SCALE:
        return lens.width, lens.height
    return max(1, round(lens.width * x)), max(1, round(lens.height * y))


class _SharedPixels:
    """A photo's pixels, which the first of its faces reads while the others wait."""

    def __init__(self) -> None:
        self._lock, self._pixels = threading.Lock(), list[tuple[np.ndarray, np.ndarray | None]]()

    def read(self, view: View, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
        with self._lock:
            self._pixels = self._pixels or [read_pixels(view, size)]
        return self._pixels[0]


class _Undistorter:
    """Undistorts in bands of rows, which keeps the float temporaries of a large photo small."""

    def __init__(self, mapping: _Mapping) -> None:
        self._mapping, self._wraps = mapping, mapping.lens.model is EQUIRECTANGULAR
        self._lock = threading.Lock()
        self._grids: list[torch.Tensor] = []  # [1, rows, W, 2] float32 for each band
        self.held: np.ndarray | None = None  # [H, W] uint8: 255 where the photo fills a face, once one is cut

    def __call__(self, planes: np.ndarray) -> np.ndarray:  # [C, h, w] uint8 -> [C, H, W] uint8
        with self._lock:
            self._grids = self._grids or self._sampling_grids(planes.shape[2])
        if self._wraps:
            planes = np.pad(planes, ((0, 0), (0, 0), (_WRAP, _WRAP)), "wrap")
        # Conversions stay in numpy, because torch would start a thread pool in each of our threads.
        source = torch.from_numpy(planes.astype(np.float32, order="C"))[None]
        bands = []
        for grid in self._grids:
            band = grid_sample(source, grid, mode="bicubic", padding_mode="border", align_corners=False)
            bands.append(np.rint(band.numpy()[0]).clip(0, 255).astype(np.uint8))
        return np.concatenate(bands, axis=1)

    def _sampling_grids(self, source_width: int) -> list[torch.Tensor]:
        """For each band, where each output pixel's centre lies in the photo, whose outer edges are at -1 and 1."""
        mapping, lens, face = self._mapping, self._mapping.lens, self._mapping.face
        ray_x = (np.arange(mapping.width) + 0.5 - mapping.cx) / mapping.fx  # [W]
        ray_y = (np.arange(mapping.height) + 0.5 - mapping.cy) / mapping.fy  # [H]
        rows, narrowed = max(1, _BAND_PIXELS // mapping.width), source_width / (source_width + 2 * _WRAP * self._wraps)
        grids, held = [], []
        for top in range(0, mapping.height, rows):
            rays = ray_x[None, :], ray_y[top : top + rows, None]
            x, y = face.project(lens, *rays) if face else lens.project(*rays)
            grid = np.stack([(2 * x / lens.width - 1) * narrowed, 2 * y / lens.height - 1], axis=-1)
            grids.append(torch.from_numpy(np.nan_to_num(grid).clip(-2, 2).astype(np.float32))[None])
            if face and not face.is_whole:
                held.append(face.holds(lens, *rays) * np.uint8(255))
        self.held = np.concatenate(held) if held else None
        return grids
