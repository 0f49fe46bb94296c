"""This rank's share of the photos, wherever each is held."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch

from splatapp.capture.capture import Capture
from splatapp.capture.images.cache import PhotoCache
from splatapp.core.photo import Photo
from splatapp.core.progress import Progress
from splatapp.parallel.group import Group
from splatapp.simd.threads import thread_count
from splatapp.system.folders import cache_folder, is_inside
from splatapp.system.memory import gigabytes
from splatapp.train.images.device import DevicePhotos
from splatapp.train.plan import Plan, photo_memory_cap

Key = tuple[int, int]  # a view, and the factor by which its sides are divided


class ImageCache:
    def __init__(self, host: PhotoCache, device: torch.device) -> None:
        self.host = host
        self._device = DevicePhotos(device) if device.type == "cuda" else None

    def on_host(self, view: int, shrink: int = 1) -> Photo:
        return self.host.get(view, shrink)

    def on_device(self, view: int, shrink: int = 1) -> Photo:
        """The photo on the training device, ready for the current stream."""
        load = partial(self.on_host, view, shrink)
        return self._device.get((view, shrink), load) if self._device else load()

    def prefetch(self, batches: Sequence[Sequence[Key]]) -> None:
        """Start decoding the photos of the coming batches, and uploading those of the first."""
        self.host.expect([key for batch in batches for key in batch])
        if self._device:
            for key in batches[0]:
                self._device.prefetch(key, partial(self.on_host, *key))

    def keep_on_device(self, limit_bytes: int) -> None:
        """Let this many bytes of photos stay on a GPU, and drop the rest. At first none stay."""
        if self._device:
            self._device.limit(limit_bytes)

    def close(self) -> None:
        """Let go of the photos, and of the threads and files that serve them."""
        self.host.close()


@contextmanager
def loading_images(
    capture: Capture, plan: Plan, views: Sequence[int], shrink: int, group: Group, progress: Progress
) -> Iterator[ImageCache]:
    """Decodes each of `views` while the block runs, and waits for the rest at its end. A failure closes the cache.

    `shrink` is the factor by which the first step will divide the photos' sides.
    """
    config = plan.config
    sources = {view: (capture.views[view], plan.cameras[view]) for view in views}
    host = PhotoCache(sources, thread_count(), photo_memory_cap(config, group.local_size))
    disk_bytes = None if config.photo_disk_gb is None else gigabytes(config.photo_disk_gb)
    if not is_inside(cache_folder(), capture.root):
        host.spill_to(cache_folder(), disk_bytes, group.local_size)
    try:
        host.start_loading(progress, set(plan.train_views if shrink > 1 else ()))
        yield ImageCache(host, group.device)
        host.finish_loading()
    except BaseException:
        host.close()
        raise
