import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import avg_pool2d

from splatapp.capture.images import cache as photo_cache
from splatapp.capture.images.cache import PhotoCache, held_bytes
from splatapp.capture.images.loader import PhotoLoader
from splatapp.core.errors import InputError
from splatapp.core.params import MEANS
from splatapp.train.benchmark.timing import take_step
from tests.capture.builders import CameraSpec, noise, write_capture
from tests.capture.dialects import opened, photos_of
from tests.support import tiny_trainer


@pytest.fixture
def capture(tmp_path):
    """Of odd size. One photo has alpha and one a mask."""
    root = write_capture(tmp_path / "capture", [CameraSpec(width=25, height=17)])
    Image.fromarray(np.dstack([noise(25, 17), noise(25, 17, 1)[..., 0]])).save(root / "images" / "b.png")
    (root / "masks").mkdir()
    Image.fromarray(noise(25, 17)[..., 0] > 40).save(root / "masks" / "c.png")
    return opened(root)


@pytest.fixture
def decodes(monkeypatch):
    """The thread of each decoding."""
    threads, load = [], PhotoLoader.__call__
    monkeypatch.setattr(PhotoLoader, "__call__", lambda *x: threads.append(threading.current_thread()) or load(*x))
    return threads


def filled(capture, count, memory, disk, folder):
    views = [capture.views[number % 4] for number in range(count)]
    photos = PhotoCache({number: (view, view.camera) for number, view in enumerate(views)}, 2, memory)
    photos.spill_to(folder, disk)
    photos.start_loading()
    photos.finish_loading()
    return photos


@pytest.mark.parametrize(("memory", "disk"), [(10**9, 0), (1, 10**9), (1, 0)], ids=["memory", "disk", "neither"])
def test_a_photo_is_the_same_wherever_it_waited(capture, cache, memory, disk):
    photos = filled(capture, 4, memory, disk, cache)
    for view, whole in [*enumerate(photos_of(capture))] * 2:
        half = whole.mapped(lambda plane: avg_pool2d(plane[None].float(), 2)[0].round().byte())
        half = replace(half, mask=None if half.mask is None else half.mask // 255 * 255)
        for shrink, expected in ((1, whole), (2, half)):
            photos.expect([(view, shrink)])
            torch.testing.assert_close(vars(photos.get(view, shrink)), vars(expected), atol=0, rtol=0)
    assert (photos.disk_bytes > 0) == (disk > 0)


def test_three_thousand_views_stay_within_both_caps_and_never_decode_on_the_training_thread(capture, cache, decodes):
    each = held_bytes(capture.views[0], capture.views[0].camera)
    memory, disk = 1200 * each, 1800 * each
    photos = filled(capture, 3000, memory, disk, cache)
    stored, order = len(decodes), np.random.default_rng(0).permutation(3000).tolist()
    photos.expect([(order[0], 2)])
    for step, view in enumerate(order):
        photos.get(view, 2)
        photos.expect([(later, 2) for later in order[step + 1 : step + 5]])
        assert step % 50 or photos.memory_bytes <= memory
    assert 0.95 * memory < photos.memory_bytes <= memory and 0.95 * disk < photos.disk_bytes <= disk
    assert 2400 < stored < 2700 and len(decodes) == 3000 and threading.current_thread() not in decodes
    photos.close()
    assert photos.memory_bytes == 0 and list(cache.iterdir()) == []


def test_damage_is_found_at_the_start_even_in_a_photo_that_has_no_home(capture, cache):
    path = capture.views[3].path
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=r"d\.png: .*truncated"):
        filled(capture, 4, 1, 0, cache)


def test_a_cache_folder_that_cannot_be_written_only_costs_time(capture, tmp_path):
    (tmp_path / "file").touch()
    photos = filled(capture, 4, 1, None, tmp_path / "file" / "cache")
    assert torch.equal(photos.get(0).color, photos_of(capture)[0].color) and photos.disk_bytes == 0


def test_training_is_the_same_under_tight_caps():
    free, capped = tiny_trainer(downscale=12), tiny_trainer(downscale=12, photo_memory_gb=6e-5, photo_disk_gb=5e-5)
    for trainer in [free, capped] * 10:
        take_step(trainer)
    assert torch.equal(free.state.shard.params[:, MEANS], capped.state.shard.params[:, MEANS])
    assert 0 < capped.runtime.images.host.disk_bytes <= 5e4 and capped.plan.memory_bytes < free.plan.memory_bytes


def test_half_size_copies_are_made_while_loading_and_only_if_training_needs_them(monkeypatch):
    threads, shrunk = [], photo_cache._shrunk
    monkeypatch.setattr(photo_cache, "_shrunk", lambda *x: threads.append(threading.current_thread()) or shrunk(*x))
    tiny_trainer(downscale=3, stereo_seeds=0, coarse_until=0)
    assert threads == []
    trainer = tiny_trainer(downscale=3, stereo_seeds=0)
    take_step(trainer)
    assert len(threads) == len(trainer.scene.train_views) and threading.current_thread() not in threads
