"""Which of a model's Gaussians its edits keep. The viewer and every command ask this, so they cannot differ."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from splatapp.core.model import Model, or_sky
from splatapp.export.edits import floaters
from splatapp.export.saved.erasing import erased
from splatapp.runs.edits import CropShape, Edits, Erasure


class Selector:
    """It remembers its last answers, so that a further stroke or a drag of the crop costs only itself."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._erasures: tuple[Erasure, ...] = ()
        self._left = self._inside = self._all()
        self._crop: CropShape | None = None

    def kept(self, edits: Edits) -> Tensor:  # [N] bool
        """A filter that needs a run is passed over for a model that lacks one."""
        model, kept = self._model, self._cropped(edits.crop) & self._not_erased(edits.erasures)
        if edits.min_opacity:
            kept &= model.gaussians.logit_opacities.sigmoid() >= edits.min_opacity
        if edits.min_views and model.degrees is not None:
            kept &= or_sky(model, model.degrees >= edits.min_views)
        if edits.remove_floaters and model.views:
            kept &= ~self._floaters
        return kept

    def _all(self) -> Tensor:  # [N] bool
        return torch.ones(len(self._model.gaussians), dtype=torch.bool)

    @cached_property
    def _points(self) -> np.ndarray:  # [N, 3] float64
        return self._model.gaussians.means.numpy() + np.array(self._model.origin, float)

    @cached_property
    def _floaters(self) -> Tensor:  # [N] bool
        return floaters(self._model)

    def _cropped(self, crop: CropShape | None) -> Tensor:  # [N] bool
        if crop != self._crop:
            inside = torch.from_numpy(crop.holds(self._points)) if crop else self._all()
            self._crop, self._inside = crop, or_sky(self._model, inside) if crop and crop.keep_sky else inside
        return self._inside

    def _not_erased(self, erasures: tuple[Erasure, ...]) -> Tensor:  # [N] bool
        if erasures[: len(self._erasures)] != self._erasures:
            self._erasures, self._left = (), self._all()
        for erasure in erasures[len(self._erasures) :]:
            self._left = self._left & torch.from_numpy(~erased(erasure, self._points))
        self._erasures = erasures
        return self._left
