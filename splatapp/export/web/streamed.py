"""Streamed SOG, version 1: lod-meta.json, and a SOG folder for each run of cells at each level."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatapp.core.model import Model, selected
from splatapp.core.progress import Progress
from splatapp.export.levels.bounds import bounds_of, union
from splatapp.export.levels.partition import Node
from splatapp.export.levels.pyramid import Pyramid
from splatapp.formats.sog.reader import META
from splatapp.formats.sog.writer import sog_files

_PER_FILE, _FEWEST_LEVELS, _COARSEST_HEIGHT = 400_000, 3, 1  # The coarsest level is as large as about two cells.


def write_streamed(pyramid: Pyramid, data: Path, progress: Progress) -> bytes:
    """Fills the folder `data`, and returns the index that goes beside it."""
    tree, filenames, counts = pyramid.tree, list[str](), []
    runs: list[dict[str, dict[str, int]]] = [{} for _ in tree.cells]
    boxes: list[list[np.ndarray]] = [[] for _ in tree.cells]
    for number, level in enumerate(pyramid.levels(max(_FEWEST_LEVELS, tree.height + 1 - _COARSEST_HEIGHT))):
        counts.append(level.count)
        for index, cells in enumerate(groups := list(_groups(level.counts))):
            model, sizes = level.read(cells), level.counts[cells].tolist()
            for cell, rows in zip(cells, torch.arange(sum(sizes)).split(sizes), strict=True):
                runs[cell][str(number)] = {"file": len(filenames), "offset": int(rows[0]), "count": len(rows)}
                boxes[cell].append(bounds_of(selected(model, rows).gaussians))
            filenames.append(_write(model, data / f"{number}_{index}", sizes))
            progress(f"Compressing level {number}", index + 1, len(groups))

    def described(node: Node) -> dict[str, Any]:
        low, high = union([box for cell in node.cells for box in boxes[cell]]).tolist()
        inside = {"children": list(map(described, node.children))} if node.children else {"lods": runs[node.cells[0]]}
        return {"bound": {"min": low, "max": high}, **inside}

    meta = {"version": 1, "lodLevels": len(counts), "count": sum(counts), "counts": counts, "filenames": filenames}
    if sky := len(pyramid.sky.gaussians):
        meta["environment"] = _write(pyramid.sky, data / "env", [sky])
    return json.dumps(meta | {"tree": described(tree)}).encode()


def _groups(counts: np.ndarray) -> Iterator[list[int]]:  # [cells]
    """Runs of neighbouring cells, of about equal size, that each make one download."""
    files = (counts.cumsum() - counts / 2) * -(-counts.sum() // _PER_FILE) // counts.sum()
    return (np.flatnonzero((files == file) & (counts > 0)).tolist() for file in np.unique(files[counts > 0]))


def _write(model: Model, folder: Path, runs: list[int]) -> str:
    folder.mkdir(parents=True)
    for name, content in sog_files(model, [model], sum(runs), runs).items():
        (folder / name).write_bytes(content)
    return f"{folder.parent.name}/{folder.name}/{META}"
