"""One tab's camera: where the browser has it, and sending it elsewhere."""

import time
from collections.abc import Callable

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.viewer.stage import Eye, Pose

Place = Callable[[float], Pose]  # the pose for a canvas's width over its height
_ECHO_SECONDS = 1.5


class Steering:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self.eye, self.size = self._reported()
        self._place: tuple[Place, Eye, tuple[int, int]] | None = None  # where it was last sent, and at what size
        self._sent_at: float | None = None  # until the browser has echoed that
        self._seen = self.eye, self.size

    def go_to(self, place: Place) -> None:
        reported, self.size = self._reported()
        camera, pose = self._client.camera, place(self.size[0] / self.size[1])
        with self._client.atomic():
            camera.fov, camera.up_direction = pose.fov, (0.0, 0.0, 1.0)
            camera.position, camera.look_at = pose.position, pose.target
        self.eye, self._place = pose.eye, (place, pose.eye, self.size)
        if not _same(pose.eye, reported):
            self._sent_at = time.time()

    def moved(self) -> bool:
        """Brings `eye` and `size` up to date, and returns whether they have changed since the last call."""
        reported, size = self._reported()
        # The browser echoes a jump a part at a time, and those halfway poses are not worth a picture.
        if self._sent_at is not None:
            echoed = self._client.camera.update_timestamp > self._sent_at and _same(self.eye, reported)
            if echoed or time.time() - self._sent_at > _ECHO_SECONDS:
                self._sent_at = None
        if self._sent_at is None:
            self.eye = reported
        # The canvas changes shape when the panel docks, just after opening. A view that is untouched is fitted again.
        if self._place and size != self._place[2] and _same(self.eye, self._place[1]):
            self.go_to(self._place[0])
        self.size = size
        if changed := self.size != self._seen[1] or not _same(self.eye, self._seen[0]):
            self._seen = self.eye, self.size
        return changed

    def _reported(self) -> tuple[Eye, tuple[int, int]]:
        camera = self._client.camera
        eye = Eye(SO3(camera.wxyz).normalize().as_matrix(), camera.position, camera.fov)
        return eye, (max(camera.image_width, 1), max(camera.image_height, 1))


def _same(first: Eye, second: Eye) -> bool:
    ours, theirs = (np.array([*eye.axes.flat, *eye.position, eye.fov]) for eye in (first, second))
    return np.allclose(ours, theirs, rtol=0, atol=1e-5)
