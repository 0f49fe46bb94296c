"""Follows the camera of one browser tab, and moves it."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.viewer.display.space import CameraPose, OrbitPose

PoseForAspect = Callable[[float], OrbitPose]  # takes the canvas's width divided by its height
_ECHO_SECONDS = 1.5  # The browser gets this long to report a pose that it was sent.


class _Jump(NamedTuple):
    destination: PoseForAspect
    camera_pose: CameraPose
    size: tuple[int, int]


class CameraSync:
    """`camera_pose` and `size`, the canvas's width and height, are what the next picture is drawn for."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self.camera_pose, self.size = self._reported()
        self._last_jump: _Jump | None = None
        self._sent_at: float | None = None  # None once the browser has reported the last jump
        self._seen = self.camera_pose, self.size

    def go_to(self, destination: PoseForAspect) -> None:
        reported, self.size = self._reported()
        camera, pose = self._client.camera, destination(self.size[0] / self.size[1])
        with self._client.atomic():
            camera.fov, camera.up_direction = pose.fov, (0.0, 0.0, 1.0)
            camera.position, camera.look_at = pose.position, pose.target
        self.camera_pose, self._last_jump = pose.camera_pose, _Jump(destination, pose.camera_pose, self.size)
        if not _same(pose.camera_pose, reported):
            self._sent_at = time.time()

    def moved(self) -> bool:
        """Brings `camera_pose` and `size` up to date, and returns whether they have changed since the last call."""
        reported, size = self._reported()
        # The browser reports a jump one property at a time, and the poses in between are not worth drawing.
        if self._sent_at is not None:
            echoed = self._client.camera.update_timestamp > self._sent_at and _same(self.camera_pose, reported)
            if echoed or time.time() - self._sent_at > _ECHO_SECONDS:
                self._sent_at = None
        if self._sent_at is None:
            self.camera_pose = reported
        # The canvas changes shape when the panel docks, just after opening. An unmoved camera is fitted again.
        if (jump := self._last_jump) and size != jump.size and _same(self.camera_pose, jump.camera_pose):
            self.go_to(jump.destination)
        self.size = size
        if changed := self.size != self._seen[1] or not _same(self.camera_pose, self._seen[0]):
            self._seen = self.camera_pose, self.size
        return changed

    def _reported(self) -> tuple[CameraPose, tuple[int, int]]:
        camera = self._client.camera
        camera_pose = CameraPose(SO3(camera.wxyz).normalize().as_matrix(), camera.position, camera.fov)
        return camera_pose, (max(camera.image_width, 1), max(camera.image_height, 1))


def _same(first: CameraPose, second: CameraPose) -> bool:
    ours, theirs = (np.array([*pose.axes.flat, *pose.position, pose.fov]) for pose in (first, second))
    return np.allclose(ours, theirs, rtol=0, atol=1e-5)
