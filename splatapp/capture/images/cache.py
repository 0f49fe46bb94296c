"""Caches decoded photos within a cap on memory and a cap on disk, and prefetches those that are not in memory.

Training visits every photo once per epoch, in a new order each time. The least recently used photo is therefore the
likeliest to come next, and evicting it would be the worst choice. Instead each photo is assigned for the whole run to
memory, to a file, or to neither, in which case it is decoded again at each visit.
"""

import shutil
import tempfile
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from splatapp.capture.images.loader import PhotoLoader, loading_order
from splatapp.capture.images.pixels import read_pixels
from splatapp.capture.views import View
from splatapp.core.camera import Camera
from splatapp.core.photo import Photo
from splatapp.core.progress import Progress, unreported

Key = tuple[int, int]  # a view's index, and the factor by which its photo is shrunk
_HALF = 2
_MOST_AHEAD = 16
_SHARE_OF_FREE_DISK = 0.5


def held_bytes(view: View, camera: Camera) -> int:
    """The most bytes that a photo and its half-size copy take."""
    return view.planes * (camera.width * camera.height + (camera.width // _HALF) * (camera.height // _HALF))


class PhotoCache:
    """The photos of `sources`, which maps a view's index to the view and the camera to load it for."""

    def __init__(self, sources: Mapping[int, tuple[View, Camera]], threads: int, memory_bytes: int) -> None:
        self._sources, self._load = sources, PhotoLoader()
        self._pool = ThreadPoolExecutor(max(1, threads), "photos")
        self._costs = {view: held_bytes(*source) for view, source in sources.items()}
        self._ahead, largest = _MOST_AHEAD, max(self._costs.values(), default=1)
        if sum(self._costs.values()) > memory_bytes:
            self._ahead = min(max(memory_bytes // (2 * largest), 1), _MOST_AHEAD)
            memory_bytes -= (self._ahead + 1) * largest  # room for the prefetched photos and the one in use
        self._in_memory = _first_that_fit(self._costs, memory_bytes)
        self._on_disk: set[int] = set()
        self._memory: dict[Key, Photo] = {}
        self._disk: _PhotoFile | None = None
        self._pending: dict[Key, Future[Photo]] = {}
        self._loading: dict[int, Future[None]] = {}  # in order, the first decodings that nobody has waited for yet
        self._progress: Progress = unreported

    def __len__(self) -> int:
        return len(self._sources)

    def __contains__(self, view: int) -> bool:
        return view in self._sources

    @property
    def memory_bytes(self) -> int:
        pending = sum(self._costs[view] for view, _ in self._pending)
        return pending + sum(photo.nbytes for photo in list(self._memory.values()))

    @property
    def disk_bytes(self) -> int:
        return self._disk.size if self._disk else 0

    def spill_to(self, folder: Path, disk_bytes: int | None, sharers: int = 1) -> None:
        """Keep the photos that memory cannot hold in a file in `folder`.

        The file may take `disk_bytes`, or half of the free space if that is None, divided among `sharers` processes.
        """
        rest = {view: cost for view, cost in self._costs.items() if view not in self._in_memory}
        with suppress(OSError):  # without the file, photos are decoded again, which is only slower
            if rest and disk_bytes != 0:
                folder.mkdir(parents=True, exist_ok=True)
                free = shutil.disk_usage(folder).free
                room = min(free * _SHARE_OF_FREE_DISK if disk_bytes is None else disk_bytes, 0.9 * free) / sharers
                self._disk, self._on_disk = _PhotoFile(folder), _first_that_fit(rest, room)

    def start_loading(self, progress: Progress = unreported, to_halve: Container[int] = ()) -> None:
        """Begin to decode every photo once, so that a damaged one is found before training and not hours into it.

        The views `to_halve` get their half-size copies now, on all threads. A GPU takes many steps in the time of one.
        """
        numbers, self._progress = list(self._sources), progress

        def admit(view: int) -> None:
            if view in self._in_memory or view in self._on_disk:
                self._fetch((view, _HALF if view in to_halve else 1))
            else:
                read_pixels(self._sources[view][0], (1, 1))

        order = [numbers[index] for index in loading_order(self._sources.values())]
        self._loading = {view: self._pool.submit(admit, view) for view in order}

    def as_loaded(self, views: Iterable[int]) -> Iterator[int]:
        """Each of `views` once it is decoded. Progress and damage are reported here, on the caller's thread."""
        wanted = set(views)
        yield from wanted - self._loading.keys()
        wanted &= self._loading.keys()
        for view in list(self._loading):
            if not wanted:
                return
            self._loading.pop(view).result()
            self._progress("Loading photos", len(self) - len(self._loading), len(self))
            if view in wanted:
                wanted.remove(view)
                yield view

    def finish_loading(self) -> None:
        for _ in self.as_loaded(self._loading):
            pass

    def get(self, view: int, shrink: int = 1) -> Photo:
        pending = self._pending.pop((view, shrink), None)
        return pending.result() if pending else self._fetch((view, shrink))

    def expect(self, upcoming: Sequence[Key]) -> None:
        """Prefetch the photos that the next steps will ask for."""
        if upcoming and all(shrink == 1 for _, shrink in upcoming) and (upcoming[0][0], _HALF) in self._memory:
            for view in self._in_memory:  # training has reached full size, so the half-size copies can go
                self._memory.pop((view, _HALF), None)
        self._request(upcoming)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._pending.clear()
        self._loading.clear()
        self._memory.clear()
        if self._disk:
            self._disk.close()
        self._disk, self._in_memory, self._on_disk, self._ahead = None, set(), set(), 0

    def _request(self, upcoming: Sequence[Key]) -> None:
        wanted = [key for key in upcoming if key[0] in self._sources and key[0] not in self._in_memory]
        for key in self._pending.keys() - wanted:
            self._pending.pop(key).cancel()
        for key in wanted:
            if key not in self._pending and len(self._pending) < self._ahead:
                self._pending[key] = self._pool.submit(self._fetch, key)

    def _fetch(self, key: Key) -> Photo:
        view, shrink = key
        if photo := self._memory.get(key) or (self._disk and self._disk.read(key)):
            return photo
        photo = self._load(*self._sources[view]) if shrink == 1 else _shrunk(self._fetch((view, 1)), shrink)
        if shrink <= _HALF and view in self._in_memory:
            self._memory[key] = photo
        elif shrink <= _HALF and view in self._on_disk and self._disk:
            self._disk.write(key, photo)
        return photo


class _PhotoFile:
    """Raw pixels in a temporary file, which no other run can see and which the system removes when the process ends."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=folder, prefix="photos-"), threading.Lock()  # noqa: SIM115
        self._places: dict[Key, tuple[int, list[torch.Size | None]]] = {}  # where each starts, and its planes' shapes
        self.size = 0

    def write(self, key: Key, photo: Photo) -> None:
        planes = photo.color, photo.alpha, photo.mask
        with self._lock, suppress(OSError):  # if the disk fills up, the photo is decoded again instead
            if key not in self._places:
                self._file.seek(self.size)
                self._file.writelines(plane.numpy().data for plane in planes if plane is not None)
                self._file.flush()
                self._places[key] = self.size, [None if plane is None else plane.shape for plane in planes]
                self.size += photo.nbytes

    def read(self, key: Key) -> Photo | None:
        if key not in self._places:
            return None
        start, shapes = self._places[key]
        planes = [None if shape is None else np.empty(shape, np.uint8) for shape in shapes]
        with self._lock, suppress(OSError):
            self._file.seek(start)
            if all(self._file.readinto(plane.data) == plane.nbytes for plane in planes if plane is not None):
                color, alpha, mask = (None if plane is None else torch.from_numpy(plane) for plane in planes)
                assert color is not None
                return Photo(color, alpha, mask)
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def _first_that_fit(costs: Mapping[int, int], room: float) -> set[int]:
    return {view for view, total in zip(costs, accumulate(costs.values()), strict=True) if total <= room}


def _shrunk(photo: Photo, factor: int) -> Photo:
    """Shrink by averaging blocks. This uses numpy, because torch would start a thread pool in each of our threads."""

    def mean(plane: torch.Tensor) -> torch.Tensor:  # [..., H, W] uint8
        height, width = (side // factor * factor for side in plane.shape[-2:])
        pixels = plane.numpy()[..., :height, :width]
        rows = np.add.reduce([pixels[..., line::factor, :] for line in range(factor)], dtype=np.uint16)
        total = np.add.reduce([rows[..., line::factor] for line in range(factor)], dtype=np.float32)
        return torch.from_numpy(np.rint(total / factor**2).astype(np.uint8))

    small = photo.mapped(mean)
    if small.mask is not None:
        small.mask.numpy()[small.mask.numpy() < 255] = 0  # a block is masked if any of its pixels is
    return small
