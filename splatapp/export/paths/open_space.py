"""Where a camera can go: away from what is solid, and where the photos saw or stood."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from splatapp.core.model import Model, or_sky
from splatapp.export.edits import with_sh_degree
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.free_space import count_seen_through, witnesses
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import centre_depth

_MOST_POINTS, _SOLID_LOGIT = 300_000, -1.0
_FEW = 6  # so many Gaussians together are a thing, and fewer are strays
_MOST_SAMPLES = 200  # along one hop
_IN_FRONT = 0.9  # of a surface's depth


class OpenSpace:
    """Of a model that has views."""

    def __init__(self, model: Model) -> None:
        self._model, g = model, model.gaussians
        solid = g.means[~or_sky(model, g.logit_opacities < _SOLID_LOGIT)].numpy()
        self._solids = KDTree(solid[:: 1 + len(solid) // _MOST_POINTS])
        self._stations = np.array([view.camera.position for view in model.views])
        # A path may come half as near to things as the photographer often did.
        self.margin = 0.5 * float(np.quantile(self.clearance(self._stations).clip(max=1e30), 0.25))

    def clearance(self, points: np.ndarray, most: float = np.inf) -> np.ndarray:  # [..., 3] -> [...]
        """The distance to the nearest solid thing. Beyond `most`, which makes it faster, it is infinite."""
        return self._solids.query(points, [_FEW], distance_upper_bound=most)[0][..., 0]

    def can_hop(self, start: np.ndarray, end: np.ndarray) -> bool:  # [3], [3]
        count = min(3 + int(2 * np.linalg.norm(end - start) / max(self.margin, 1e-30)), _MOST_SAMPLES)
        gaps = self.clearance(np.linspace(start, end, count), 2 * self.margin)
        return bool(gaps.min() >= min(self.margin, 0.6 * gaps[0], 0.6 * gaps[-1]))

    def is_known(self, points: np.ndarray, reach: float) -> np.ndarray:  # [N, 3] -> [N] bool
        """Whether a photo sees through each point, or was taken within `reach` of it."""
        cameras = witnesses([view.camera for view in self._model.views])
        depths = [centre_depth(self._renderer.engine, *self._renderer.project(x), x).numpy() for x in cameras]
        seen = count_seen_through(points, cameras, [np.where(x > 0, _IN_FRONT * x, np.inf) for x in depths])[1] > 0
        return seen | (KDTree(self._stations).query(points)[0] < reach)

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(replace(with_sh_degree(self._model, 0), antialiased=True), CpuEngine())
