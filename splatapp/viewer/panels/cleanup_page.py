"""The panel's page of filters, the crop box in the scene, and downloads."""

import io
import itertools
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
import viser
from PIL import Image

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.splat_files import SUFFIXES, splat_file_bytes
from splatapp.viewer.looks import WELL_COVERED, Box, Sight
from splatapp.viewer.panels import markup
from splatapp.viewer.stage import RADIUS

_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(_CORNERS, 2) if np.abs(a - b).sum() == 1])
_LARGEST_BOX = 5.0  # times the subject's size


class CleanupPage:
    def __init__(self, client: viser.ClientHandle, command: Callable[[str], None]) -> None:
        self._client, self._command, gui = client, command, client.gui
        gui.add_html(markup.heading("Keep"))
        self.opacity = gui.add_slider("Opacity from", 0.0, 1.0, 0.01, 0.0, marks=(), hint="Drops faint Gaussians.")
        self.degree = gui.add_slider(
            "Photos from", 0, WELL_COVERED, 1, 0, marks=(), hint="Drops what fewer training photos see."
        )
        self._cropping = gui.add_checkbox("Crop box", False)
        self._sides = [
            gui.add_slider(side, 0.02, _LARGEST_BOX, 0.01, 1.0, marks=(), visible=False)
            for side in ("Width", "Length", "Height")
        ]
        self._count = gui.add_html("")
        gui.add_html(markup.heading("Save"))
        self._format = gui.add_dropdown("Format", SUFFIXES)
        self._download = gui.add_button("Download splats", icon=viser.Icon.DOWNLOAD)
        self._download.on_click(lambda _: command("download"))
        gui.add_button("Screenshot", icon=viser.Icon.CAMERA, color="gray").on_click(lambda _: command("screenshot"))
        controls: list[viser.GuiInputHandle[Any]] = [self.opacity, self.degree, self._cropping, *self._sides]
        for control in controls:
            control.on_update(lambda _: command(""))
        self._box: tuple[viser.TransformControlsHandle, viser.LineSegmentsHandle] | None = None
        self._outlined: object = None

    def crop(self) -> Box | None:
        if not self._cropping.value:
            return None
        if self._box is None:
            handle = self._client.scene.add_transform_controls(
                "/crop", scale=120, fixed=True, disable_sliders=True, depth_test=False
            )
            handle.on_update(lambda _: self._command(""))
            outline = self._client.scene.add_line_segments(
                "/crop/outline", points=_EDGES, colors=(255, 214, 90), thickness=2, thickness_units="screen"
            )
            self._box = handle, outline
        handle = self._box[0]
        width, length, height = (2 * RADIUS * side.value for side in self._sides)
        return Box(tuple(handle.position.tolist()), tuple(handle.wxyz.tolist()), (width, length, height))

    def update(self, sight: Sight, is_open: bool) -> None:
        model, crop = sight.moment.model, sight.look.crop
        self.degree.visible, self._download.disabled = model.degrees is not None, sight.count == 0
        for side in self._sides:
            side.visible = crop is not None
        if self._box:
            handle, outline = self._box
            handle.visible = is_open and crop is not None
            if crop and crop.size != self._outlined:
                self._outlined, outline.points = crop.size, _EDGES * crop.size
        caveat = sight.moment.caveat and f" This is a {sight.moment.caveat}, not the whole model."
        how = "Drag the arrows to move the box, and the arcs to turn it." if crop else ""
        kept = f"Keeping {sight.count:,} of {len(model.gaussians):,} Gaussians.{caveat}"
        self._count.content = markup.block(markup.note(how), markup.note(kept))

    def download(self, sight: Sight, title: str, warn: Warn) -> None:
        if (suffix := self._format.value) not in SUFFIXES or sight.count == 0:
            raise InputError("Nothing is left to download. Loosen the filters.")
        content = splat_file_bytes(sight.cleaned(), suffix, warn)
        self._send(f"{_stem(title, sight)}{'' if sight.kept is None else '-cleaned'}{suffix}", content)

    def screenshot(self, sight: Sight, title: str, camera: Camera) -> None:
        """Always the engine's picture, without the frusta or the box."""
        file = io.BytesIO()
        Image.fromarray(sight.picture(camera)).save(file, "PNG", compress_level=3)
        self._send(f"{_stem(title, sight)}.png", file.getvalue())

    def _send(self, name: str, content: bytes) -> None:
        self._client.send_file_download(name, content, save_immediately=True)


def _stem(title: str, sight: Sight) -> str:
    if sight.moment.step is not None:
        title = f"{title}-step-{sight.moment.step}"
    elif title.lower().endswith(SUFFIXES):
        title = PurePath(title).stem.removesuffix(".compressed")
    return re.sub(r"[^\w.-]+", "_", markup.plain(title))
