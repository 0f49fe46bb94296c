"""Sends each segment of a Jagged value to the rank that wants it, and results back the same way."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splatapp.core.tensors.jagged import Jagged, Offsets, joined
from splatapp.parallel.group import Group


class Exchange:
    """Every rank has one segment for each item of a batch, and rank q mod R collects those of item q.

    Making one is a collective, and so are `deliver` and `send_back`. A rank with no rows or no item takes part.
    """

    def __init__(self, group: Group, offsets: Offsets) -> None:
        self._group, self._offsets = group, offsets
        counts = offsets.counts
        self._by_home = [range(rank, len(counts), group.size) for rank in range(group.size)]
        self.items = self._by_home[group.rank]  # those that this rank collects
        if group.size > 1:
            self._to_each = [sum(counts[item] for item in items) for items in self._by_home]
            self._outgoing = [item for items in self._by_home for item in items]
            sent = torch.tensor([counts[item] for item in self._outgoing], dtype=torch.int64)
            received = group.all_to_all(sent, [len(x) for x in self._by_home], [len(self.items)] * group.size)
            self._incoming = received.view(group.size, len(self.items))  # rows by sender and item
            self._from_each = self._incoming.sum(1).tolist()

    def deliver(self, rows: Tensor, ids: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For `rows` [M, C] and `ids` [M], all ranks' rows and ids of each item that this rank collects."""
        segments = list(zip(Jagged(rows, self._offsets), Jagged(ids, self._offsets), strict=True))
        if self._group.size == 1:
            return segments
        # One message: each segment's rows and then its ids, as bytes, which keeps every copy contiguous.
        widths = rows.shape[1] * rows.element_size(), ids.element_size()
        message = torch.cat([_bytes(part) for item in self._outgoing for part in segments[item]])
        to_each, from_each = ([count * sum(widths) for count in x] for x in (self._to_each, self._from_each))
        sizes = [count * width for count in self._incoming.flatten().tolist() for width in widths]
        received = self._group.all_to_all(message, to_each, from_each)
        parts, stride = received.split(sizes) if sizes else (), 2 * len(self.items)
        return [
            (
                torch.cat(parts[first::stride]).view(rows.dtype).view(-1, rows.shape[1]),
                torch.cat(parts[first + 1 :: stride]).view(ids.dtype),
            )
            for first in range(0, stride, 2)
        ]

    def send_back(self, results: Sequence[Tensor], like: Tensor) -> Tensor:
        """From one result per delivered row, the results [M, C] for this rank's own rows, shaped `like` them."""
        if self._group.size == 1:
            return joined(results)
        by_item = [result.split(counts) for result, counts in zip(results, self._incoming.T.tolist(), strict=True)]
        message = torch.cat([like[:0], *(item[rank] for rank in range(self._group.size) for item in by_item)])
        received = self._group.all_to_all(message, self._from_each, self._to_each)
        if self._outgoing == sorted(self._outgoing):
            return received
        counts = self._offsets.counts
        segments = dict(zip(self._outgoing, received.split([counts[item] for item in self._outgoing]), strict=True))
        return torch.cat([segments[item] for item in range(len(counts))])


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8) if len(tensor) else tensor.new_empty(0, dtype=torch.uint8)
