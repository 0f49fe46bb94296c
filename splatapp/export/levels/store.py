"""A level of detail on disk, with a file for each cell, so that memory holds only a few cells."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from splatapp.core.gaussians import from_params, to_params
from splatapp.core.model import Model
from splatapp.export.levels.partition import Node
from splatapp.system.memory import release_freed_memory


class Level:
    def __init__(self, folder: Path, tree: Node, facts: Model) -> None:
        """`facts` gives all that is not per Gaussian."""
        folder.mkdir()
        self._folder, self._tree, self._facts, self._width = folder, tree, facts, 0
        self.counts = np.zeros(len(tree.cells), int)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    def add(self, model: Model) -> None:
        g = model.gaussians
        seen = torch.zeros(len(g)) if model.visibilities is None else model.visibilities.float()
        table = torch.cat([to_params(g), seen[:, None]], 1).numpy()
        self._width = table.shape[1]
        for cell, rows in self._tree.sorted_into_cells(g.means.numpy(), np.arange(len(g))):
            with (self._folder / str(cell)).open("ab") as file:
                file.write(table[rows].data)
            self.counts[cell] += len(rows)

    def read(self, cells: Iterable[int]) -> Model:
        """In the order given. At least one of them has Gaussians."""
        release_freed_memory()
        parts = [np.fromfile(self._folder / str(cell), np.float32) for cell in cells if self.counts[cell]]
        table = torch.from_numpy(np.concatenate(parts)).view(-1, self._width)
        return replace(
            self._facts, gaussians=from_params(table[:, :-1]), visibilities=table[:, -1], degrees=None, sky=None
        )

    def delete(self) -> None:
        shutil.rmtree(self._folder)
