"""A model that may be too large to hold, and is read again for each pass over it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from splatapp.core.model import Model, concatenated, selected
from splatapp.core.progress import Progress, unreported
from splatapp.system.memory import release_freed_memory

MOST_HELD = 1_000_000  # Gaussians: a smaller model is one chunk, and its own sample
_SAMPLED = 500_000


@dataclass(frozen=True)
class Chunks:
    """Each chunk has the whole model's views and other facts. A chunk may be empty."""

    read: Callable[[], Iterator[Model]]
    most: int  # an upper bound on the count
    held: Model | None = None
    progress: Progress = unreported

    @staticmethod
    def of(model: Model, progress: Progress = unreported) -> "Chunks":
        return Chunks(lambda: iter([model]), len(model.gaussians), model, progress)

    def __iter__(self) -> Iterator[Model]:
        for chunk in self.read():
            yield chunk
            release_freed_memory()

    @property
    def count(self) -> int:
        return self._survey[0]

    @property
    def sample(self) -> Model:
        """Enough of it to frame it by, or to fit codebooks to."""
        return self._survey[1]

    def whole(self) -> Model:
        return self.held or concatenated(list(self))

    def filtered(self, keep: Callable[[Model], Model]) -> "Chunks":
        if self.held:
            return Chunks.of(keep(self.held), self.progress)
        return replace(self, read=lambda: map(keep, self))

    def mapped(self, change: Callable[[Model], Model]) -> "Chunks":
        """`change` keeps every Gaussian, so a model that has been counted is not read again to count it."""
        changed = self.filtered(change)
        if not self.held and "_survey" in vars(self):
            vars(changed)["_survey"] = self.count, change(self.sample)
        return changed

    def masked(self, kept: Tensor) -> "Chunks":  # [count] bool
        def read() -> Iterator[Model]:
            done = 0
            for chunk in self:
                yield selected(chunk, kept[done : (done := done + len(chunk.gaussians))])

        return Chunks.of(next(read()), self.progress) if self.held else replace(self, read=read, most=int(kept.sum()))

    def reported(self, label: str) -> Iterator[Model]:
        """The chunks that are not empty, with progress."""
        done = 0
        for chunk in self:
            if len(chunk.gaussians):
                yield chunk
            if not self.held:
                self.progress(label, done := done + len(chunk.gaussians), self.count)

    @cached_property
    def _survey(self) -> tuple[int, Model]:
        if self.held:
            return len(self.held.gaussians), self.held
        count, parts, stride = 0, [], 1
        for chunk in self:
            parts.append(selected(chunk, torch.arange(len(chunk.gaussians))[-count % stride :: stride]))
            count += len(chunk.gaussians)
            if count > _SAMPLED * stride:  # Filters may leave any share, so the stride grows with what has come.
                sample, stride = concatenated(parts), 2 * stride
                parts = [selected(sample, torch.arange(0, len(sample.gaussians), 2))]
            self.progress("Reading", min(count, self.most - 1), self.most)
        self.progress("Reading", self.most, self.most)
        return count, concatenated(parts)
