"""Draws one model many times, without gradients."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.coordinates import Coordinates
from splatapp.core.framing import frame_model
from splatapp.core.gaussians import to_params
from splatapp.core.model import Model
from splatapp.render.conventions import COLORS, DEPTH, PLANE_DISTANCE
from splatapp.render.engine import BLACK, RGBA, Channel, Color, Engine, Frame
from splatapp.render.surfaces import Medians, mean_depth


class Renderer:
    """Cameras and depths are in the model's coordinates."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine = model, engine
        # A tiny scene is enlarged, or the near plane would cut into it.
        self._coordinates = Coordinates(unit=min(1.0, 2.0 ** math.ceil(math.log2(4 * frame_model(model).radius))))
        with torch.no_grad():
            params = to_params(model.gaussians).to(engine.device, engine.dtype)
        self._params = params if self._coordinates.unit == 1 else self._coordinates.params(params, Coordinates())

    def project(self, camera: Camera, *, planar: bool = False) -> tuple[Tensor, Tensor]:
        """The splats2d [m, SPLAT2D_WIDTH or PLANAR_WIDTH] that `camera` sees, and each one's place [m] in the model."""
        sh_degree, antialiased = self.model.gaussians.sh_degree, self.model.antialiased
        seen = self.engine.project(self._params, [self._coordinates.camera(camera)], sh_degree, antialiased=antialiased)
        if planar:
            seen = self.engine.with_planes(seen)
            seen.splats2d.values[:, PLANE_DISTANCE] *= self._coordinates.unit
        seen.splats2d.values[:, DEPTH] *= self._coordinates.unit
        return seen.splats2d.values, seen.index.ids

    def draw_surface(
        self, camera: Camera, background: Color = BLACK, shown: Tensor | None = None
    ) -> tuple[Frame, Tensor]:
        """On the host: a frame with every channel, and the place [H, W] in the model of each median Gaussian, or -1."""
        splats2d, places = _only(shown, *self.project(camera, planar=True))
        frame, _ = self.engine.rasterise(splats2d, places, camera, background, channels=RGBA | Channel.SURFACE)
        medians = Medians(self.engine.median_rows(splats2d, places, camera))
        owners = torch.nn.functional.pad(places, (1, 0), value=-1)[medians.rows + 1]
        return medians.added_to(frame, splats2d).mapped(Tensor.cpu), owners.cpu()

    def draw(
        self,
        camera: Camera,
        background: Color = BLACK,
        *,
        depth: bool = False,
        shown: Tensor | None = None,  # [N] bool: which Gaussians to draw
        colors: Tensor | None = None,  # [N, 3] in place of their own
    ) -> Frame:
        """On the host. The depth is the mean of what each pixel shows, and 0 where it shows nothing."""
        splats2d, places = _only(shown, *self.project(camera))
        if colors is not None:
            splats2d[:, COLORS] = colors.to(splats2d)[places]
        frame, _ = self.engine.rasterise(
            splats2d, places, camera, background, channels=RGBA | Channel.DEPTH if depth else RGBA
        )
        assert frame.alpha is not None
        mean = None if frame.depth is None else mean_depth(frame).cpu()
        return replace(frame, color=frame.color.cpu(), alpha=frame.alpha.cpu(), depth=mean)


def _only(shown: Tensor | None, splats2d: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:  # [N] bool, [m, C], [m]
    if shown is None:
        return splats2d, places
    kept = shown.to(splats2d.device)[places]
    return splats2d[kept], places[kept]
