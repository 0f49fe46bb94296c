"""One rank's share of the Gaussians, with everything that is kept for each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from splatapp.core.densify_stats import EPOCH_VIEW_DEGREE, EPOCH_VISIBILITY, STATS_WIDTH
from splatapp.core.errors import is_out_of_memory
from splatapp.core.tensors.indices import index_dtype
from splatapp.simd.threads import take_rows

STATE_PREFIX = "state."  # of the names of the columns that a strategy adds


class Shard:
    """Columns of equal length, only ever edited together. The order of the rows changes no result."""

    def __init__(self, columns: dict[str, Tensor]) -> None:
        self.columns = columns
        self._open_edits = 0

    @staticmethod
    def fresh(params: Tensor, ids: Tensor, view_degrees: Tensor) -> "Shard":
        return Shard(
            {
                "params": params,
                "moments": params.new_zeros(len(params), 2, params.shape[1]),
                "ids": ids.to(params.device),
                "stats": params.new_zeros(len(params), STATS_WIDTH),
                "view_degrees": view_degrees.to(params.device, torch.int32),
                "visibilities": params.new_zeros(len(params)),
            }
        )

    def __len__(self) -> int:
        return len(self.params)

    @property
    def params(self) -> Tensor:  # [n, P]
        return self.columns["params"]

    @property
    def moments(self) -> Tensor:  # [n, 2, P] Adam's first and second moments
        return self.columns["moments"]

    @property
    def ids(self) -> Tensor:  # [n] persistent, and distinct across all ranks
        return self.columns["ids"]

    @property
    def stats(self) -> Tensor:  # [n, STATS_WIDTH] the densify stats
        return self.columns["stats"]

    @property
    def view_degrees(self) -> Tensor:  # [n] how many views saw each, in the last full epoch or the final survey
        return self.columns["view_degrees"]

    @property
    def visibilities(self) -> Tensor:  # [n] each one's blend weight in pixels, summed over the same views
        return self.columns["visibilities"]

    @property
    def is_consistent(self) -> bool:
        """False once an edit has failed part of the way. Such a shard must not be saved."""
        return self._open_edits == 0

    @contextmanager
    def editing(self) -> Iterator[None]:
        self._open_edits += 1
        yield
        self._open_edits -= 1

    def take(self, rows: Tensor) -> None:
        """Keep these rows, in this order, with repeats. One column at a time, so the copy stays small."""
        with self.editing():
            for name in self.columns:
                self._take_column(name, rows)

    def grow(self, parents: Tensor, originals: Tensor, agree: Callable[[bool], bool]) -> bool:
        """`take(parents)`, if it fits in memory and `agree` confirms that. Otherwise take `parents[originals]`."""
        grown = set()
        with self.editing():
            try:
                for name in self.columns:
                    self.columns[name] = take_rows(self.columns[name], parents)
                    grown.add(name)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            if not (fits := agree(len(grown) == len(self.columns))):
                kept = parents[originals]
                for name in self.columns:
                    self._take_column(name, originals if name in grown else kept)
        return fits

    def _take_column(self, name: str, rows: Tensor) -> None:
        """It goes through the host if a GPU has no room for both the old column and the new."""
        try:
            self.columns[name] = take_rows(self.columns[name], rows)
            return
        except torch.OutOfMemoryError:
            device = self.columns[name].device
        self.columns[name] = take_rows(self.columns[name].cpu(), rows.cpu())
        self.columns[name] = self.columns[name].to(device)

    def state_shapes(self) -> dict[str, list[int]]:
        return {name: list(x.shape[1:]) for name, x in self.columns.items() if name.startswith(STATE_PREFIX)}

    def widen_ids(self, next_id: int) -> None:
        self.columns["ids"] = self.ids.to(index_dtype(next_id))

    def end_epoch(self, gate: Tensor) -> None:  # [] bool
        """Move the epoch's sums to `view_degrees` and `visibilities`, and start them again, unless `gate` is False."""
        for totals, column in ((self.view_degrees, EPOCH_VIEW_DEGREE), (self.visibilities, EPOCH_VISIBILITY)):
            totals.copy_(self.stats[:, column].where(gate, totals))
            self.stats[:, column].masked_fill_(gate, 0)
