"""Keeps one tab's picture current: by splats that the browser draws, or by the engine's frames."""

import math
import time
from concurrent.futures import Future

import numpy as np
import viser
from viser.transforms import SO3

from splatapp.core.camera import Camera, downscaled
from splatapp.viewer.looks import DEPTH, Sight
from splatapp.viewer.server.viser_server import Server
from splatapp.viewer.splats import browser_splats
from splatapp.viewer.stage import Stage
from splatapp.viewer.steering import Steering

AUTO, BROWSER, EXACT = DRAWINGS = ("Auto", "Browser", "Exact")
_STILL_SECONDS = 0.2
_OVERLAP_SECONDS = 0.1  # the splats stay while the browser decodes the frame that replaces them
_DRAFT_SECONDS = 0.03
_FEWEST_PIXELS, _FIRST_PIXELS, _MOST_PIXELS = 40_000, 200_000, 3840 * 2160
_DRAFT_QUALITY, _STILL_QUALITY = 70, 95


class Canvas:
    def __init__(self, server: Server, client: viser.ClientHandle) -> None:
        self._server, self._client = server, client
        self.fast_browser = False  # whether it draws on a graphics card
        self._sight: Sight | None = None
        self.steering = Steering(client)
        self._changed_at = self._framed_at = -math.inf
        self._frame: str | None = None  # what is behind the splats for this sight and eye: draft, still or plain
        self._draft_pixels = float(_FIRST_PIXELS)
        self._splats: list[viser.GaussianSplatHandle] = []
        self._splats_of: Sight | None = None
        self._in_flight: Future[None] | None = None

    def camera(self, stage: Stage) -> Camera:
        return _within(stage.camera(self.steering.eye, *self.steering.size), _MOST_PIXELS)

    def update(self, sight: Sight, drawing: str) -> bool:
        """Returns whether there is more to do, even if nothing else changes."""
        self._notice_changes(sight)
        moving = time.monotonic() - self._changed_at < _STILL_SECONDS
        splats_wanted = sight.look.mode != DEPTH and (drawing == BROWSER or (drawing == AUTO and self.fast_browser))
        if splats_wanted and self._splats_of == sight and (moving or drawing == BROWSER):
            self._show_splats(sight)
            return moving
        if not splats_wanted:
            self._drop_splats()
        if self._in_flight and not self._in_flight.done():  # frames must not queue up on a slow link
            return True
        if splats_wanted and drawing == BROWSER:
            self._send_splats(sight)
        elif self._frame != "still" and not (moving and self._frame == "draft"):
            self._send_frame(sight, draft=moving)
        elif any(node.visible for node in self._splats):
            if time.monotonic() - self._framed_at > _OVERLAP_SECONDS or self._splats_of != sight:
                self._set_visible(False)
        elif splats_wanted and self._splats_of != sight and not moving:
            self._send_splats(sight)
        else:
            return self._frame != "still" or (splats_wanted and self._splats_of != sight)
        return True

    def _notice_changes(self, sight: Sight) -> None:
        before, moved = self._sight, self.steering.moved()
        # Another step of training is drawn in full at once: a draft before each would flicker.
        if before and (moved or sight.look != before.look):
            self._changed_at = time.monotonic()
        if sight != before or (moved and self._frame != "plain"):
            self._sight, self._frame = sight, None

    def _send_frame(self, sight: Sight, draft: bool) -> None:
        full, started = self.camera(sight.stage), time.monotonic()
        camera = _within(full, self._draft_pixels) if draft else full
        self._frame = "draft" if draft else "still"
        quality = _DRAFT_QUALITY if draft else _STILL_QUALITY
        self._client.scene.set_background_image(sight.picture(camera), "jpeg", jpeg_quality=quality)
        self._in_flight, self._framed_at = self._server.delivery(self._client), time.monotonic()
        if draft:
            factor = np.clip(_DRAFT_SECONDS / max(self._framed_at - started, 1e-4), 0.5, 1.5)
            self._draft_pixels = max(camera.width * camera.height * float(factor), _FEWEST_PIXELS)

    def _send_splats(self, sight: Sight) -> None:
        shown, self._splats_of = any(node.visible for node in self._splats), sight
        groups, wxyz = browser_splats(sight), SO3.from_matrix(sight.stage.rotation).wxyz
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

    def _show_splats(self, sight: Sight) -> None:
        self._set_visible(True)
        if self._frame != "plain":
            self._frame = "plain"
            self._client.scene.set_background_image(np.rint([[sight.background]] * np.array(255)).astype("u1"), "png")
            self._client.flush()

    def _set_visible(self, visible: bool) -> None:
        for node in self._splats:
            node.visible = visible

    def _drop_splats(self) -> None:
        for node in self._splats:
            node.remove()
        self._splats, self._splats_of = [], None


def _within(camera: Camera, pixels: float) -> Camera:
    return downscaled(camera, max(1.0, math.sqrt(camera.width * camera.height / pixels)))
