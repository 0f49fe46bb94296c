"""A snapshot as one tab shows it."""

import itertools
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from splatapp.export.edits import most_visible_rows
from splatapp.export.saved.selector import Selector
from splatapp.runs.edits import Edits
from splatapp.viewer.server.calls import Eye
from splatapp.viewer.sources.source import Snapshot

MOST_IN_BROWSER = 4_000_000  # These take about 500 MB of graphics memory.
_KEYS = itertools.count(1)


class Shown:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.model, self.key = snapshot, snapshot.model, next(_KEYS)
        self._selector = Selector(snapshot.model)
        self._last: tuple[Edits, Tensor, int] | None = None

    def kept(self, edits: Edits) -> Tensor:  # [N] bool
        return self._selection(edits)[1]

    def count(self, edits: Edits) -> int:
        return self._selection(edits)[2]

    def seen(self, edits: Edits, eye: Eye) -> Tensor | None:  # [N] bool
        """Which Gaussians a picture from `eye` may hold, or None for all."""
        if not eye.near:
            return self.kept(edits) if self.count(edits) < len(self.model.gaussians) else None
        *forward, offset = eye.camera(self.model.origin).viewmat[2]
        depths = self.model.gaussians.means.numpy() @ np.array(forward) + offset
        return self.kept(edits) & torch.from_numpy(depths > eye.near)

    @cached_property
    def browser_rows(self) -> Tensor:  # [min(N, MOST_IN_BROWSER)]
        return most_visible_rows(self.model, MOST_IN_BROWSER)

    def _selection(self, edits: Edits) -> tuple[Edits, Tensor, int]:
        if self._last is None or self._last[0] is not edits:
            kept = self._selector.kept(edits)
            self._last = edits, kept, int(kept.count_nonzero())
        return self._last
