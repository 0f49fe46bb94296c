"""A run's photos, and how well a model matches each."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from splatapp.capture.capture import View, open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.render.renderer import Renderer
from splatapp.render.scoring import score_image, scoring_background
from splatapp.runs.folder import RunFolder


@dataclass(frozen=True)
class Comparison:
    render: Tensor  # [3, H, W] from 0 to 1
    photo: Tensor | None = None  # likewise
    error: np.ndarray | None = None  # [H, W] the root mean square over the channels; 0 where a mask hides the photo
    psnr: float | None = None


class Album:
    """The capture is opened when it is first needed."""

    def __init__(
        self, config: Config | None = None, fingerprint: str = "", run: RunFolder | None = None, absence: str = ""
    ) -> None:
        self._config, self._fingerprint, self._run = config, fingerprint, run
        self._views: dict[str, View] | None = None
        self.problem = absence  # why there are no photos

    def open(self) -> bool:
        """Whether there are photos."""
        if self._views is None:
            self._views = {}
            try:
                self._views = self._read_views()
            except InputError as error:
                self.problem = str(error)
        return bool(self._views)

    def _read_views(self) -> dict[str, View]:
        if self._config is None or (path := self._config.capture) is None:
            return {}
        if not path.exists():
            raise InputError(f"{path}: the capture is not there. If it has moved, name it with --capture.")
        capture = open_capture(path, self._config, prepare=False)
        if self._fingerprint and capture.fingerprint != self._fingerprint:
            raise InputError(f"{path}: not the capture that this run was trained on. Name that one with --capture.")
        return {view.name: view for view in capture.views}

    def recorded_scores(self) -> dict[str, float]:
        """Of the held-out photos, from when the run finished."""
        metrics = self._run.metrics_if_intact() if self._run else None
        return {view.name: view.psnr for view in metrics.views} if metrics else {}

    def compare(self, renderer: Renderer, viewpoint: Viewpoint) -> Comparison:
        """As training scores its held-out photos."""
        if not (self.open() and self._views and self._config and viewpoint.name in self._views):
            return Comparison(renderer.draw(viewpoint.camera).color.clamp(0, 1))
        (photo,) = load_photos([self._views[viewpoint.name]], [viewpoint.camera], 1)
        background = scoring_background(self._config, photo)
        render, truth = renderer.draw(viewpoint.camera, background).color.clamp(0, 1), photo.over(background) / 255
        error = (render - truth).square_().mean(0).sqrt_() * (1 if photo.mask is None else photo.mask > 127)
        return Comparison(render, truth, error.numpy(), score_image(renderer.engine, render, photo, background)[0])
