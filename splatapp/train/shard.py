"""One rank's share of the Gaussians, with everything that is kept for each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from splatapp.core.errors import is_out_of_memory
from splatapp.core.gaussians import Gaussians, from_table, to_table
from splatapp.core.indices import index_dtype
from splatapp.core.simd.threads import take_rows
from splatapp.core.table import sh_columns, table_sh_degree
from splatapp.core.tally import PASS_DEGREE, PASS_VISIBILITY, TALLY_WIDTH

_PARAMETERS = ("means", "log_scales", "quats", "logit_opacities", "sh")
STATE_PREFIX = "state."  # of the columns that a user's strategy adds


class Shard:
    """Columns of equal length, only ever edited together. The order of the rows changes no result."""

    def __init__(self, columns: dict[str, Tensor]) -> None:
        self.columns = columns
        self._open_edits = 0

    @staticmethod
    def fresh(table: Tensor, ids: Tensor, degrees: Tensor) -> "Shard":
        return Shard(
            {
                "table": table,
                "moments": table.new_zeros(len(table), 2, table.shape[1]),
                "ids": ids.to(table.device),
                "tally": table.new_zeros(len(table), TALLY_WIDTH),
                "degrees": degrees.to(table.device, torch.int32),
                "visibilities": table.new_zeros(len(table)),
            }
        )

    def __len__(self) -> int:
        return len(self.table)

    @property
    def table(self) -> Tensor:  # [n, P]
        return self.columns["table"]

    @property
    def moments(self) -> Tensor:  # [n, 2, P] Adam's
        return self.columns["moments"]

    @property
    def ids(self) -> Tensor:  # [n] persistent, and distinct across all ranks
        return self.columns["ids"]

    @property
    def tally(self) -> Tensor:  # [n, TALLY_WIDTH]
        return self.columns["tally"]

    @property
    def degrees(self) -> Tensor:  # [n] from the last full pass or survey
        return self.columns["degrees"]

    @property
    def visibilities(self) -> Tensor:  # [n] likewise
        return self.columns["visibilities"]

    @property
    def is_whole(self) -> bool:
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
        """`take(parents)`, if that fits and `agree` confirms it. Otherwise keep just the `originals` among those."""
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
        """By way of the host if a GPU has no room for the old column beside the new."""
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

    def end_pass(self, trained: Tensor) -> None:  # [] bool
        """Every view has now been counted once, unless this step was not `trained` and will be taken again."""
        for totals, column in ((self.degrees, PASS_DEGREE), (self.visibilities, PASS_VISIBILITY)):
            totals.copy_(self.tally[:, column].where(trained, totals))
            self.tally[:, column].masked_fill_(trained, 0)


def to_stored(columns: dict[str, Tensor]) -> dict[str, Tensor]:
    """Named, unpadded tensors, so that files do not depend on the table's layout."""
    stored = dict(columns)
    table, moments = stored.pop("table"), stored.pop("moments")
    gaussians, used = from_table(table), sh_columns(table_sh_degree(table.shape[1])).stop
    stored |= {name: getattr(gaussians, name).clone() for name in _PARAMETERS}
    return stored | {"adam_moments": moments[:, :, :used]}


def stored_table(stored: dict[str, Tensor]) -> Tensor:  # [n, P]
    return to_table(Gaussians(**{name: stored[name] for name in _PARAMETERS}))


def from_stored(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    columns = {name: values for name, values in stored.items() if name not in _PARAMETERS}
    table, moments = stored_table(stored), columns.pop("adam_moments")
    padded = torch.nn.functional.pad(moments, (0, table.shape[1] - moments.shape[2]))
    return columns | {"table": table, "moments": padded}
