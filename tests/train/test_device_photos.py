"""Which photos stay on a GPU, and the order of copies and waits."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from splatapp.core.photo import Photo
from splatapp.train.images import device as module
from splatapp.train.images.device import DevicePhotos


@pytest.fixture
def log(monkeypatch):
    """What is asked of the streams."""
    entries = []
    side = SimpleNamespace(record_event=lambda: entries.append("record") or "arrival")
    main = SimpleNamespace(wait_event=lambda event: entries.append(f"wait for {event}"))

    @contextmanager
    def on(stream):
        entries.append("side" if stream is side else "main")
        yield

    monkeypatch.setattr(torch.cuda, "Stream", lambda _: side)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: main)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: entries.append(f"hold {stream is main}"))
    monkeypatch.setattr(module, "uploaded", lambda plane, _: entries.append("copy") or plane)
    return entries


def photo(level=0):  # of 16 bytes
    return Photo(torch.full((3, 2, 2), level, dtype=torch.uint8), torch.zeros(2, 2, dtype=torch.uint8))


def test_a_photo_is_sent_ahead_and_waited_for_only_when_it_is_used(log):
    photos = DevicePhotos(torch.device("cuda"))
    photos.limit(16)
    photos.prefetch("a", photo)
    photos.prefetch("a", pytest.fail)
    assert log == ["side", "copy", "copy", "record"]
    first = photos.get("a", pytest.fail)
    photos.prefetch("a", pytest.fail)
    assert photos.get("a", pytest.fail) is first and log[4:] == ["wait for arrival", "hold True", "hold True"]


def test_what_fits_stays_until_it_falls_out_of_use_or_the_limit_drops(log):
    photos = DevicePhotos(torch.device("cuda"))

    def sent_in_a_pass(keys):
        sent = []
        for key in keys:
            photos.get(key, lambda key=key: sent.append(key) or photo())
        return "".join(sent)

    assert [sent_in_a_pass("abc") for _ in range(2)] == ["abc", "abc"]
    photos.limit(32)
    assert [sent_in_a_pass(keys) for keys in ("abc", "cab", "bca")] == ["abc", "c", "c"]
    assert [sent_in_a_pass("xy") for _ in range(8)][-1] == ""
    photos.limit(0)
    assert sent_in_a_pass("xy") == "xy"


@pytest.mark.cuda
def test_photos_arrive_whole_while_the_card_is_busy():
    photos, busy = DevicePhotos(torch.device("cuda", 0)), torch.ones(2048, 2048, device="cuda")
    extremes = []
    for level in range(40):
        photos.prefetch(level + 1, lambda level=level: Photo(torch.full((3, 999, 999), level + 1, dtype=torch.uint8)))
        color = photos.get(level, photo).color
        busy @ busy
        extremes.append(torch.stack(color.aminmax()))
    assert torch.stack(extremes).tolist() == [[level, level] for level in range(40)]
