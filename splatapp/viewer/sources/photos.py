"""The photos of the run that the viewer shows."""

from splatapp.capture.capture import View
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.experiments.scoring.pictures import ImagePair, draw_pairs
from splatapp.render.renderer import Renderer
from splatapp.runs.folder import RunFolder
from splatapp.runs.subject_masks import open_run_capture


class RunPhotos:
    """Opens the run's capture when it is first needed. Without a `config`, there are no photos."""

    def __init__(
        self, config: Config | None = None, fingerprint: str = "", run: RunFolder | None = None, problem: str = ""
    ) -> None:
        self._config, self._fingerprint, self._run = config, fingerprint, run
        self._views: dict[str, View] | None = None
        self.problem = problem  # why there are no photos

    def open(self) -> bool:
        """Returns whether there are photos. If not, `problem` may say why."""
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
        capture = open_run_capture(self._run, path, self._config)
        if self._fingerprint and capture.fingerprint != self._fingerprint:
            raise InputError(f"{path}: not the capture that this run was trained on. Name that one with --capture.")
        return {view.name: view for view in capture.views}

    def recorded_scores(self) -> dict[str, float]:
        """The PSNR of each held-out photo by name, from the run's metrics.json."""
        metrics = self._run.metrics_if_intact() if self._run else None
        return {view.name: view.psnr for view in metrics.views} if metrics else {}

    def pair(self, renderer: Renderer, viewpoint: Viewpoint) -> ImagePair | None:
        """The photo taken from `viewpoint` and its render, or None if the photo is not available."""
        if not (self.open() and self._views and self._config and viewpoint.name in self._views):
            return None
        (pair,) = draw_pairs(renderer, [self._views[viewpoint.name]], self._config, [viewpoint.camera])
        return pair
