"""One rank's share of the Gaussians, with everything that is kept for each."""

import torch
from torch import Tensor

from splatapp.core.gaussians import Gaussians, from_table, to_table
from splatapp.core.indices import index_dtype
from splatapp.core.simd.threads import take_rows
from splatapp.core.table import sh_columns, table_sh_degree
from splatapp.core.tally import PASS_DEGREE, PASS_VISIBILITY, TALLY_WIDTH

_PARAMETERS = ("means", "log_scales", "quats", "logit_opacities", "sh")


class Shard:
    """Columns of equal length, only ever edited together. The order of the rows changes no result."""

    def __init__(self, columns: dict[str, Tensor]) -> None:
        self.columns = columns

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

    def take(self, rows: Tensor) -> None:
        """Keep these rows, in this order, with repeats. One column at a time, so the copy stays small."""
        for name in self.columns:
            self.columns[name] = take_rows(self.columns[name], rows)

    def widen_ids(self, next_id: int) -> None:
        self.columns["ids"] = self.ids.to(index_dtype(next_id))

    def end_pass(self) -> None:
        """Every view has now been counted once."""
        self.degrees.copy_(self.tally[:, PASS_DEGREE])
        self.visibilities.copy_(self.tally[:, PASS_VISIBILITY])
        self.tally[:, PASS_DEGREE] = self.tally[:, PASS_VISIBILITY] = 0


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
