"""The duplicate-safe gather and scatter.

The backward of `x[index]` slows badly when ids repeat, and atomics add in no fixed order. Here rows are grouped
by id once, and each group is summed in row order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from splatapp.core.tensors.indices import index_dtype
from splatapp.core.tensors.jagged import Offsets
from splatapp.render.cpu.scatter import group_rows, sum_segments

# A longer group is summed in pieces, so that one id in every row still occupies every core.
PIECE_ROWS = 256
# From rows [M, C], their order [M] or None, and where each group starts in it [U + 1]: the sums [U, C].
Summer = Callable[[Tensor, Tensor | None, Tensor], Tensor]


@dataclass(frozen=True)
class RowIndex:
    """Which of `size` entries each of M rows came from."""

    ids: Tensor  # [M]
    size: int
    distinct: Tensor  # [U] the ids that occur, ascending
    order: Tensor | None = None  # [M] rows grouped by id; None when `ids` is `distinct`
    starts: Tensor | None = None  # [U + 1] where each group begins in `order`
    longest: int = 1  # no group has more rows
    summer: Summer | None = None  # a GPU's fused kernel
    distinct_count: Tensor | None = None  # [] int64 on the device, if `distinct` is padded with ids that do not occur

    @staticmethod
    def of_distinct(ids: Tensor, size: int) -> "RowIndex":
        """For strictly ascending ids, as one image has."""
        return RowIndex(ids, size, ids)

    @staticmethod
    def of(ids: Tensor, size: int) -> "RowIndex":
        """For any ids in [0, size). On a GPU this waits for the device."""
        if len(ids) == 0:
            return RowIndex.of_distinct(ids, size)
        lowest, highest = torch.aminmax(ids)
        if lowest < 0 or highest >= size:
            raise IndexError(f"ids from {lowest} to {highest} do not fit a table of {size}")
        if ids.is_cpu:
            return RowIndex(ids, size, *group_rows(ids, size))
        ascending, order = torch.sort(ids, stable=True)
        distinct, lengths = torch.unique_consecutive(ascending, return_counts=True)
        dtype = index_dtype(len(ids))
        return RowIndex(ids, size, distinct, order.to(dtype), _starts(lengths, dtype), int(lengths.max()))

    @staticmethod
    def of_visible(visible: Tensor, offsets: Offsets, distinct_count: int, ids: Tensor | None = None) -> "RowIndex":
        """For the set entries of `visible` [B, size], by image. Needs no sort and no wait for the device."""
        images, size = visible.shape
        id_dtype, row_dtype = index_dtype(size), offsets.host.dtype
        if offsets.total == 0:  # before torch 2.9, nonzero_static crashes on an empty GPU tensor
            return RowIndex.of_distinct(visible.new_empty(0, dtype=id_dtype), size)
        if ids is None:
            ids = torch.nonzero_static(visible, size=offsets.total)[:, 1].to(id_dtype).contiguous()
        if images == 1:
            return RowIndex.of_distinct(ids, size)
        # Flattened, because a GPU gives each row of a 2D scan to a single block of threads.
        rows = visible.flatten().cumsum(0, dtype=row_dtype).view(images, size) - 1
        by_id = torch.nonzero_static(visible.T.flatten(), size=offsets.total)[:, 0]
        lengths = visible.sum(0, dtype=row_dtype)
        distinct = torch.nonzero_static(lengths, size=distinct_count)[:, 0].to(id_dtype)
        starts = _starts(lengths.index_select(0, distinct), row_dtype)
        return RowIndex(ids, size, distinct, rows.T.flatten().index_select(0, by_id), starts, images)

    @staticmethod
    def of_padded(visible: Tensor, ids: Tensor, counts: Tensor) -> "RowIndex":
        """For segments of one length, each with the `counts` [B] set entries of `visible` [B, size] and then padding.

        Every shape is known beforehand. Entries that did not fit are left out.
        """
        (images, size), row_dtype = visible.shape, index_dtype(len(ids))
        if images == 1 or len(ids) == 0:
            return RowIndex(ids, size, ids, distinct_count=counts[0])
        length = len(ids) // images
        places = torch.stack([mask.cumsum(0, dtype=index_dtype(max(size, len(ids)))) for mask in visible]) - 1
        kept = visible & (places < length)
        rows = places + torch.arange(images, dtype=places.dtype, device=ids.device)[:, None] * length
        by_id = torch.nonzero_static(kept.T.flatten(), size=len(ids), fill_value=0)[:, 0]
        lengths = kept.sum(0, dtype=row_dtype)
        absent = lengths == 0
        distinct = absent.byte().argsort(stable=True)[: len(ids)].to(ids.dtype)
        order, starts = rows.T.flatten().index_select(0, by_id), _starts(lengths.index_select(0, distinct), row_dtype)
        return RowIndex(ids, size, distinct, order.to(row_dtype), starts, images, distinct_count=size - absent.sum())

    def gather(self, source: Tensor) -> Tensor:  # [size, ...] -> [M, ...]
        return source.index_select(0, self.ids)

    def sum(self, rows: Tensor) -> Tensor:  # [M, C] -> [U, C]
        """The sum of the rows of each distinct id."""
        if self.order is None or self.starts is None or len(rows) == 0:
            return rows
        return _sum_groups(rows, self.order, self.starts, self.longest, self.summer)

    def scatter(self, rows: Tensor) -> Tensor:  # [M, C] -> [size, C]
        """The backward of `gather`."""
        if not rows.is_cpu or len(rows) == 0 or self.distinct_count is not None:
            return rows.new_zeros(self.size, rows.shape[1]).index_add_(0, self.distinct, self.sum(rows))
        # An absent id is an empty group, so one pass writes the whole result.
        lengths = torch.ones_like(self.distinct) if self.starts is None else self.starts.diff()
        by_entry = lengths.new_zeros(self.size).index_add_(0, self.distinct, lengths)
        return _sum_groups(rows, self.order, _starts(by_entry, lengths.dtype), self.longest, self.summer)


def _starts(lengths: Tensor, dtype: torch.dtype) -> Tensor:  # [U] -> [U + 1]
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=dtype), (1, 0))


def _sum_groups(rows: Tensor, order: Tensor | None, starts: Tensor, longest: int, summer: Summer | None) -> Tensor:
    if longest > PIECE_ROWS:
        pieces = (starts.diff() + (PIECE_ROWS - 1)) // PIECE_ROWS  # [U]
        first_pieces = _starts(pieces, starts.dtype)
        # Piece p of the whole list starts at its group's start, plus its place in the group.
        bases = (starts[:-1] - first_pieces[:-1].long() * PIECE_ROWS).repeat_interleave(pieces)
        cuts = bases + torch.arange(len(bases), device=rows.device) * PIECE_ROWS
        partial = _sum_groups(rows, order, torch.cat([cuts.to(starts.dtype), starts[-1:]]), PIECE_ROWS, summer)
        return _sum_groups(partial, None, first_pieces, -(-longest // PIECE_ROWS), summer)
    return (summer or (sum_segments if rows.is_cpu else sum_segments_in_torch))(rows, order, starts)


def sum_segments_in_torch(rows: Tensor, order: Tensor | None, starts: Tensor) -> Tensor:
    """The twin of the CPU and Triton kernels."""
    grouped = rows if order is None else rows.index_select(0, order)
    return torch.segment_reduce(grouped, "sum", offsets=starts, unsafe=True)
