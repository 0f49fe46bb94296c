"""A viewer on a free local port, and a client that speaks viser's protocol without a browser."""

import io
import re
import threading
from contextlib import contextmanager, suppress

import msgspec
import numpy as np
import viser
import zstandard
from PIL import Image
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from splatapp.render.cpu.engine import CpuEngine
from splatapp.viewer.app import Viewer
from splatapp.viewer.sources.stored import StoredSource
from tests.support import wait_until

PROTOCOL = [f"viser-v{viser.__version__}"]


@contextmanager
def viewing(path, capture=None, warnings=None):
    """Unless `warnings` collects them, any warning fails the test."""
    heard = [] if warnings is None else warnings
    with Viewer(StoredSource(path, capture, CpuEngine(), heard.append), "127.0.0.1", 0, heard.append) as viewer:
        yield viewer
    assert warnings is not None or heard == []


def decoded(content):
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


class Visitor:
    def __init__(self, url, width=96, height=64, graphics="software"):
        self._url, self._size, self._graphics = url, (width, height), graphics
        self.controls, self.messages = {}, []

    def __enter__(self):
        self._socket = connect(self._url.replace("http", "ws"), subprotocols=PROTOCOL, max_size=None, proxy=None)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        self.look_from((3.0, 3.0, 3.0))
        self._channel = self.wait_for('data-commands="([^"]+)"')[1]
        self.command(f"graphics:{self._graphics}")
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._reader.join()

    def send(self, kind, **fields):
        self._socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def look_from(self, position, size=None):
        width, height = size or self._size
        lens = {"fov": 1.0, "near": 0.01, "far": 1000.0, "image_width": width, "image_height": height}
        aim = {"wxyz": (0.5**0.5, -(0.5**0.5), 0.0, 0.0), "look_at": (0.0, 0.0, 0.0), "up_direction": (0.0, 0.0, 1.0)}
        self.send("ViewerCameraMessage", position=position, **lens, **aim)

    def command(self, words):
        self.send("GuiUpdateMessage", uuid=self._channel, updates={"value": words})

    def set(self, label, value):
        (uuid,) = (uuid for uuid, control in list(self.controls.items()) if control.get("label") == label)
        self.send("GuiUpdateMessage", uuid=uuid, updates={"value": value})

    @property
    def html(self):
        return "".join(control.get("content", "") for control in list(self.controls.values()))

    def wait_for(self, pattern):
        found = []
        wait_until(lambda: found.append(re.search(pattern, self.html)) or found[-1])
        return found[-1]

    def received(self, kind):
        return [message for message in self.messages if message["type"] == kind]

    def picture(self, wanted=lambda height, width: True):
        """Waits until the newest picture has a size that is `wanted`."""
        found = []

        def arrived():
            found[:] = [x["rgb_data"] for x in self.received("BackgroundImageMessage") if x["rgb_data"]][-1:]
            return found and wanted(*Image.open(io.BytesIO(found[0])).size[::-1])

        wait_until(arrived)
        return decoded(found[0])

    def download(self, command):
        """The file's name and content."""
        before = len(self.received("FileTransferStartDownload"))
        self.command(command)
        wait_until(lambda: len(self.received("FileTransferStartDownload")) > before)
        start = self.received("FileTransferStartDownload")[before]

        def parts():
            return [x for x in self.received("FileTransferPart") if x["transfer_uuid"] == start["transfer_uuid"]]

        wait_until(lambda: len(parts()) == start["part_count"])
        return start["filename"], b"".join(part["content"] for part in parts())

    def _read(self):
        with suppress(ConnectionClosed):
            for frame in self._socket:
                packed = frame[16 : 16 + int.from_bytes(frame[8:16], "little")]
                for message in msgspec.msgpack.decode(zstandard.decompress(packed))["messages"]:
                    if message["type"] == "GuiUpdateMessage":
                        self.controls[message["uuid"]].update(message["updates"])
                    elif message["type"].startswith("Gui") and "props" in message:
                        self.controls[message["uuid"]] = dict(message["props"])
                    self.messages.append(message)
