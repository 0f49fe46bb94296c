"""Builds the levels of detail of a model that comes in chunks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from splatapp.core.model import Model, concatenated, or_sky, selected
from splatapp.export.chunks import Chunks
from splatapp.export.levels.merging import merged_to
from splatapp.export.levels.partition import partition
from splatapp.export.levels.retraining import Teacher
from splatapp.export.levels.store import Level

CELL = 65_536  # Gaussians at the finest level
_MOST_TAUGHT = 1_500_000  # Gaussians. The first level that is no larger teaches all that are coarser.


class Pyramid:
    """The sky is kept apart, since it is equally far from everywhere."""

    def __init__(self, chunks: Chunks, scratch: Path) -> None:
        self.facts, self._scratch, self._progress = selected(chunks.sample, torch.arange(0)), scratch, chunks.progress
        if _is_sky(chunks.sample).all():  # Then there is no scene for it to be the background of.
            chunks = chunks.mapped(lambda chunk: replace(chunk, sky=None))
        points = chunks.sample.gaussians.means[~_is_sky(chunks.sample)].numpy()
        self.tree = partition(points, CELL * len(chunks.sample.gaussians) / chunks.count)
        self._finest, skies = Level(scratch / "0", self.tree, self.facts), []
        for chunk in chunks.reported("Sorting into cells"):
            self._finest.add(selected(chunk, ~_is_sky(chunk)))
            skies.append(selected(chunk, _is_sky(chunk)))
        self.sky = concatenated(skies)

    def levels(self, count: int) -> Iterator[Level]:
        """The finest first. Each is deleted once the next is made."""
        level, teacher, cells = self._finest, None, self.tree.cells
        yield level
        for number in range(1, count):
            if teacher is None and level.count <= _MOST_TAUGHT and any(not x.held_out for x in self.facts.views):
                teacher = Teacher(level.read(cells), self._progress)
            coarser, parts = Level(self._scratch / str(number), self.tree, self.facts), list[Model]()
            for done, cell in enumerate(filled := np.flatnonzero(level.counts).tolist(), 1):
                (parts.append if teacher else coarser.add)(merged_to(level.read([cell]), (level.counts[cell] + 1) // 2))
                self._progress(f"Merging level {number}", done, len(filled))
            if teacher:
                coarser.add(teacher.retrained(concatenated(parts), number))
            level.delete()
            yield (level := coarser)


def _is_sky(model: Model) -> torch.Tensor:  # [N] bool
    return or_sky(model, torch.zeros(len(model.gaussians), dtype=torch.bool))
