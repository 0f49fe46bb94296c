"""Keeps one tab's picture current, either with splats that the browser draws or with frames that the engine renders.

A frame is a small draft while the camera moves, and a full-size still once it has stopped.
"""

import math
import time
from concurrent.futures import Future
from typing import Literal

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.core.camera import Camera, downscaled
from splatapp.viewer.display.browser_splats import browser_splats
from splatapp.viewer.display.camera_sync import CameraSync
from splatapp.viewer.display.model import DEPTH, DisplayedModel
from splatapp.viewer.display.space import ViewerSpace
from splatapp.viewer.server.viser_server import Server

AUTO, BROWSER, EXACT = DRAWINGS = ("Auto", "Browser", "Exact")
_STILL_SECONDS = 0.2  # The camera counts as stopped after this long without a change.
_OVERLAP_SECONDS = 0.1  # The splats stay this long, while the browser decodes the frame that replaces them.
_DRAFT_SECONDS = 0.03  # A draft's size is adjusted so that it takes about this long.
_FEWEST_PIXELS, _FIRST_PIXELS, _MOST_PIXELS = 40_000, 200_000, 3840 * 2160
_DRAFT_QUALITY, _STILL_QUALITY = 70, 95


class Canvas:
    def __init__(self, server: Server, client: viser.ClientHandle) -> None:
        self._server, self._client = server, client
        self.fast_browser = False  # whether the browser draws on a graphics card
        self._displayed: DisplayedModel | None = None
        self.camera_sync = CameraSync(client)
        self._changed_at = self._frame_sent_at = -math.inf
        # This is the image behind the splats: "plain" is one colour, and None is an image that is out of date.
        self._frame: Literal["draft", "still", "plain"] | None = None
        self._draft_pixels = float(_FIRST_PIXELS)
        self._splats: list[viser.GaussianSplatHandle] = []
        self._splats_of: DisplayedModel | None = None
        self._in_flight: Future[None] | None = None

    def camera(self, space: ViewerSpace) -> Camera:
        """The tab's camera in the model's coordinates, at the size of a still."""
        return _limited_to(space.camera(self.camera_sync.camera_pose, *self.camera_sync.size), _MOST_PIXELS)

    def update(self, displayed: DisplayedModel, drawing: str) -> bool:
        """Sends at most one frame or set of splats. `drawing` is one of DRAWINGS. Returns whether more is to come."""
        self._notice_changes(displayed)
        moving = time.monotonic() - self._changed_at < _STILL_SECONDS
        splats_wanted = displayed.settings.mode != DEPTH and (
            drawing == BROWSER or (drawing == AUTO and self.fast_browser)
        )
        if splats_wanted and self._splats_of == displayed and (moving or drawing == BROWSER):
            self._show_splats(displayed)
            return moving
        if not splats_wanted:
            self._drop_splats()
        if self._in_flight and not self._in_flight.done():  # Frames must not queue up on a slow link.
            return True
        if splats_wanted and drawing == BROWSER:
            self._send_splats(displayed)
        elif self._frame != "still" and not (moving and self._frame == "draft"):
            self._send_frame(displayed, draft=moving)
        elif any(node.visible for node in self._splats):
            if time.monotonic() - self._frame_sent_at > _OVERLAP_SECONDS or self._splats_of != displayed:
                self._set_visible(False)
        elif splats_wanted and self._splats_of != displayed and not moving:
            self._send_splats(displayed)
        else:
            return self._frame != "still" or (splats_wanted and self._splats_of != displayed)
        return True

    def _notice_changes(self, displayed: DisplayedModel) -> None:
        before, moved = self._displayed, self.camera_sync.moved()
        # A new snapshot does not count as movement, because a draft before each would flicker.
        if before and (moved or displayed.settings != before.settings):
            self._changed_at = time.monotonic()
        if displayed != before or (moved and self._frame != "plain"):
            self._displayed, self._frame = displayed, None

    def _send_frame(self, displayed: DisplayedModel, draft: bool) -> None:
        full, started = self.camera(displayed.space), time.monotonic()
        camera = _limited_to(full, self._draft_pixels) if draft else full
        self._frame = "draft" if draft else "still"
        quality = _DRAFT_QUALITY if draft else _STILL_QUALITY
        self._client.scene.set_background_image(displayed.render(camera), "jpeg", jpeg_quality=quality)
        self._in_flight, self._frame_sent_at = self._server.delivery(self._client), time.monotonic()
        if draft:
            factor = np.clip(_DRAFT_SECONDS / max(self._frame_sent_at - started, 1e-4), 0.5, 1.5)
            self._draft_pixels = max(camera.width * camera.height * float(factor), _FEWEST_PIXELS)

    def _send_splats(self, displayed: DisplayedModel) -> None:
        shown, self._splats_of = any(node.visible for node in self._splats), displayed
        groups, wxyz = browser_splats(displayed), SO3.from_matrix(displayed.space.rotation).wxyz
        with self._client.atomic():
            for node in self._splats[len(groups) :]:
                node.remove()
            self._splats = [
                self._client.scene.add_gaussian_splats(
                    f"/splats{number}",
                    centers=group.centres,
                    covariances=group.covariances,
                    rgbs=group.colors,
                    opacities=group.opacities,
                    scale=group.unit,
                    wxyz=wxyz,
                    visible=shown,
                )
                for number, group in enumerate(groups)
            ]
        self._in_flight = self._server.delivery(self._client)

    def _show_splats(self, displayed: DisplayedModel) -> None:
        self._set_visible(True)
        if self._frame != "plain":
            self._frame = "plain"
            self._client.scene.set_background_image(
                np.rint([[displayed.background]] * np.array(255)).astype("u1"), "png"
            )
            self._client.flush()

    def _set_visible(self, visible: bool) -> None:
        for node in self._splats:
            node.visible = visible

    def _drop_splats(self) -> None:
        for node in self._splats:
            node.remove()
        self._splats, self._splats_of = [], None


def _limited_to(camera: Camera, pixels: float) -> Camera:
    return downscaled(camera, max(1.0, math.sqrt(camera.width * camera.height / pixels)))
