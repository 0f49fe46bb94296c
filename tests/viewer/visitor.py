"""A viewer to test, and a client that talks to it without a browser."""

import io
import json
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from PIL import Image
from websockets.sync.client import connect

from splatapp.render.cpu.engine import CpuEngine
from splatapp.viewer.app import Editing, Viewer
from splatapp.viewer.sources.stored import StoredSource
from tests.support import wait_until


class RefusedError(Exception):
    pass


@contextmanager
def viewing(path, capture=None, warnings=None, port=0, **editing):
    """Without a list for `warnings`, there must be none."""
    heard = [] if warnings is None else warnings
    source = StoredSource(path, capture, CpuEngine(), heard.append)
    with Viewer(source, "127.0.0.1", port, heard.append, Editing(**editing)) as viewer:
        yield viewer
    if warnings is None and heard:
        pytest.fail(str(heard))


def decoded(content):
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def eye_of(camera, origin=(0, 0, 0), **changes):
    """A camera as a tab describes it."""
    return {
        "position": (camera.position + origin).tolist(),
        "ahead": camera.viewmat[2, :3].tolist(),
        "up": (-camera.viewmat[1, :3]).tolist(),
        "fov": float(np.degrees(2 * np.arctan(camera.height / camera.fy / 2))),
        "width": camera.width,
        "height": camera.height,
    } | changes


class Visitor:
    def __init__(self, url, tab="first"):
        self.socket, self.state, self._tab = connect(url.replace("http", "ws"), max_size=None, proxy=None), {}, tab

    def __enter__(self):
        self.socket = self.socket.__enter__()
        self.call("hello", tab=self._tab)
        return self

    def __exit__(self, *_):
        self.socket.close()

    def call(self, call, **fields):
        self.socket.send(json.dumps({"call": call, **fields}))
        return self.answer()

    def answer(self):
        while "state" in (header := self._receive(120)):
            pass
        if "error" in header:
            raise RefusedError(header["error"])
        return header["answer"] | {"payload": header["payload"]}

    def edit(self, gesture=None, **changes):
        self.call("edit", changes=changes, gesture=gesture)

    def picture(self, camera, **fields):
        return decoded(self.call("draw", eye=eye_of(camera), lossless=True, **fields)["payload"])

    def wait_for(self, holds):
        def arrived():
            with suppress(TimeoutError):
                self._receive(0.05)
            return holds(self.state)

        wait_until(arrived)

    def wait_for_step(self, step):
        self.wait_for(lambda state: state["model"] and state["model"]["step"] == step)

    def rank(self):
        while self.call("rank")["more"]:
            pass
        return self.state["scores"]

    def _receive(self, seconds):
        message = self.socket.recv(seconds)
        end = 4 + int.from_bytes(message[:4], "little")
        header = json.loads(message[4:end])
        self.state |= header.get("state", {})
        return header | {"payload": message[end:]}
