"""A run's checkpoint: its typed manifest, and its Gaussians in parts of bounded size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor

from splatapp.core.gaussians import Gaussians, from_params, to_params
from splatapp.core.params import PARAMETER_COLUMNS, params_sh_degree, sh_columns
from splatapp.formats import checkpoint as container
from splatapp.runs.manifest import Manifest

# Tensors of equal length, one row for each Gaussian: `params` [n, P], Adam's `moments` [n, 2, P], `ids` [n],
# densify `stats` [n, STATS_WIDTH], `view_degrees` [n], `visibilities` [n], and any that a strategy added.
Columns = dict[str, Tensor]

_STORED_NAMES = {"stats": "tally", "view_degrees": "degrees"}


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    _files: container.CheckpointFiles

    @property
    def folder(self) -> Path:
        return self._files.folder

    @property
    def part_count(self) -> int:
        return len(self._files.parts)

    def read_parts(self) -> Iterator[Columns]:
        """One part at a time, in the order of the Gaussians' ids."""
        return map(_from_stored, self._files.read_parts())


def read_checkpoint(folder: Path) -> Checkpoint:
    files = container.open_checkpoint(folder)
    try:
        return Checkpoint(Manifest.model_validate(files.state), files)
    except ValidationError as error:
        key = ".".join(map(str, ("state", *error.errors()[0]["loc"])))
        raise container.DamagedCheckpointError(f"{folder / container.MANIFEST}: {key} is missing or damaged.") from None


def write_checkpoint(root: Path, manifest: Manifest, parts: Iterable[Columns], threads: int = 1) -> Path:
    """Returns the new checkpoint's folder, inside `root`."""
    step, state = manifest.counters.step, manifest.as_stored()
    return container.write_checkpoint(root, step, state, map(_to_stored, parts), threads)


def _to_stored(columns: Columns) -> dict[str, Tensor]:
    """Named, unpadded tensors, so that files do not depend on how training lays out its params."""
    stored = {_STORED_NAMES.get(name, name): values for name, values in columns.items()}
    params, moments = stored.pop("params"), stored.pop("moments")
    gaussians, used = from_params(params), sh_columns(params_sh_degree(params.shape[1])).stop
    stored |= {name: getattr(gaussians, name) for name in PARAMETER_COLUMNS}
    return stored | {"adam_moments": moments[:, :, :used]}


def _from_stored(stored: dict[str, Tensor]) -> Columns:
    params = to_params(Gaussians(**{name: stored.pop(name) for name in PARAMETER_COLUMNS}))
    moments = stored.pop("adam_moments")
    renamed = {name: stored.pop(stored_name) for name, stored_name in _STORED_NAMES.items()}
    padded = torch.nn.functional.pad(moments, (0, params.shape[1] - moments.shape[2]))
    return stored | renamed | {"params": params, "moments": padded}
