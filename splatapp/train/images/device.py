"""Photos on their way to a GPU, and those that stay there."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from splatapp.core.photo import Photo
from splatapp.core.tensors.devices import uploaded


@dataclass
class _Upload:
    photo: Photo
    arrival: torch.cuda.Event | None  # None once the training stream has been told to wait for it
    last_asked: int


class DevicePhotos:
    """Copies run from pinned memory on a stream of their own, while the step's kernels run.

    Photos are visited in epochs, where dropping the least recently used would drop each just before its turn. So
    the first to come stay, and give way only after two epochs without use, as the half-size ones do.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._coming: dict[Hashable, _Upload] = {}
        self._kept: dict[Hashable, _Upload] = {}  # least recently used first
        self._known: set[Hashable] = set()
        self._kept_bytes = self._limit_bytes = self._requests = 0

    def prefetch(self, key: Hashable, load: Callable[[], Photo]) -> None:
        if key not in self._kept and key not in self._coming:
            self._coming = {other: upload for other, upload in self._coming.items() if not self._is_stale(upload)}
            self._coming[key] = self._start(key, load())

    def get(self, key: Hashable, load: Callable[[], Photo]) -> Photo:
        self.prefetch(key, load)
        upload = self._drop(key) if key in self._kept else self._coming.pop(key)
        if upload.arrival is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(upload.arrival)
            for plane in (upload.photo.color, upload.photo.alpha, upload.photo.mask):
                if plane is not None:
                    plane.record_stream(stream)  # or the next upload could reuse it while the loss still reads it
            upload.arrival = None
        self._requests += 1
        upload.last_asked = self._requests
        room = self._limit_bytes - upload.photo.nbytes
        while self._kept_bytes > room and self._kept and self._is_stale(next(iter(self._kept.values()))):
            self._drop(next(iter(self._kept)))
        if self._kept_bytes <= room:
            self._kept[key] = upload
            self._kept_bytes += upload.photo.nbytes
        return upload.photo

    def limit(self, limit_bytes: int) -> None:
        self._limit_bytes = max(0, limit_bytes)
        while self._kept_bytes > self._limit_bytes:
            self._drop(next(iter(self._kept)))

    def _start(self, key: Hashable, photo: Photo) -> _Upload:
        self._known.add(key)
        with torch.cuda.stream(self._stream):
            # torch holds a pinned block back until the copy from it has finished.
            sent = photo.mapped(lambda plane: uploaded(plane, self._device))
        return _Upload(sent, self._stream.record_event(), self._requests)

    def _drop(self, key: Hashable) -> _Upload:
        upload = self._kept.pop(key)
        self._kept_bytes -= upload.photo.nbytes
        return upload

    def _is_stale(self, upload: _Upload) -> bool:
        return self._requests - upload.last_asked > 2 * len(self._known)
