"""The panel's Clean up page: the filters, the crop box in the scene, and downloads."""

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
from splatapp.viewer.display.model import DisplayedModel
from splatapp.viewer.display.settings import FULL_COVERAGE, CropBox
from splatapp.viewer.display.space import RADIUS
from splatapp.viewer.panels.markup import render, valid_unicode

_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(_CORNERS, 2) if np.abs(a - b).sum() == 1])
_LARGEST_BOX = 5.0  # times the subject's size


class CleanupPage:
    def __init__(self, client: viser.ClientHandle, command: Callable[[str], None]) -> None:
        self._client, self._command, gui = client, command, client.gui
        gui.add_html(render("widgets.html", "heading", text="Keep"))
        self.min_opacity = gui.add_slider(
            "Opacity from", 0.0, 1.0, 0.01, 0.0, marks=(), hint="Drops Gaussians whose opacity is below this."
        )
        self.min_view_degree = gui.add_slider(
            "Photos from",
            0,
            FULL_COVERAGE,
            1,
            0,
            marks=(),
            hint="Drops Gaussians that fewer training photos than this see.",
        )
        self._cropping = gui.add_checkbox("Crop box", False)
        self._sides = [
            gui.add_slider(side, 0.02, _LARGEST_BOX, 0.01, 1.0, marks=(), visible=False)
            for side in ("Width", "Length", "Height")
        ]
        self._count = gui.add_html("")
        gui.add_html(render("widgets.html", "heading", text="Save"))
        self._format = gui.add_dropdown("Format", SUFFIXES)
        self._download = gui.add_button("Download splats", icon=viser.Icon.DOWNLOAD)
        self._download.on_click(lambda _: command("download"))
        gui.add_button("Screenshot", icon=viser.Icon.CAMERA, color="gray").on_click(lambda _: command("screenshot"))
        controls: list[viser.GuiInputHandle[Any]] = [
            self.min_opacity,
            self.min_view_degree,
            self._cropping,
            *self._sides,
        ]
        for control in controls:
            control.on_update(lambda _: command(""))
        self._box: tuple[viser.TransformControlsHandle, viser.LineSegmentsHandle] | None = None
        self._outlined: object = None

    def crop(self) -> CropBox | None:
        """The crop box, or None if cropping is off. Its handle is added to the scene on first use."""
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
        return CropBox(tuple(handle.position.tolist()), tuple(handle.wxyz.tolist()), (width, length, height))

    def update(self, displayed: DisplayedModel, is_open: bool) -> None:
        model, crop = displayed.snapshot.model, displayed.settings.crop
        self.min_view_degree.visible, self._download.disabled = model.degrees is not None, displayed.count == 0
        for side in self._sides:
            side.visible = crop is not None
        if self._box:
            handle, outline = self._box
            handle.visible = is_open and crop is not None
            if crop and crop.size != self._outlined:
                self._outlined, outline.points = crop.size, _EDGES * crop.size
        self._count.content = render(
            "cleanup_page.html",
            "summary",
            kept=displayed.count,
            total=len(model.gaussians),
            caveat=displayed.snapshot.caveat,
            cropping=crop is not None,
        )

    def download(self, displayed: DisplayedModel, title: str, warn: Warn) -> None:
        if (suffix := self._format.value) not in SUFFIXES or displayed.count == 0:
            raise InputError("Nothing is left to download. Loosen the filters.")
        content = splat_file_bytes(displayed.filtered(), suffix, warn)
        self._send(f"{_stem(title, displayed)}{'' if displayed.kept is None else '-cleaned'}{suffix}", content)

    def screenshot(self, displayed: DisplayedModel, title: str, camera: Camera) -> None:
        """Sends the engine's render as a PNG, so it shows neither the camera frusta nor the crop box."""
        file = io.BytesIO()
        Image.fromarray(displayed.render(camera)).save(file, "PNG", compress_level=3)
        self._send(f"{_stem(title, displayed)}.png", file.getvalue())

    def _send(self, name: str, content: bytes) -> None:
        self._client.send_file_download(name, content, save_immediately=True)


def _stem(title: str, displayed: DisplayedModel) -> str:
    """A download's file name, without its suffix."""
    if displayed.snapshot.step is not None:
        title = f"{title}-step-{displayed.snapshot.step}"
    elif title.lower().endswith(SUFFIXES):
        title = PurePath(title).stem.removesuffix(".compressed")
    return re.sub(r"[^\w.-]+", "_", valid_unicode(title))
