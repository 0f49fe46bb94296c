"""Moves rows between ranks, a bounded slice at a time."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import torch
from torch import Tensor

from splatapp.parallel.group import Group
from splatapp.parallel.reduce import vector_device


def send_rows(group: Group, rows: Tensor, order: Tensor, counts: Tensor, slice_bytes: int, to: torch.device) -> Tensor:
    """Send `rows[order]` in consecutive runs: `counts[a, b]` rows go from rank a to rank b.

    Returns what came here, by sender, on the device `to`. `counts` [R, R] is on the host.
    """
    if group.size == 1:
        return rows.index_select(0, order.to(rows.device)).to(to)
    outgoing, incoming = order.split(counts[group.rank].tolist()), counts[:, group.rank].tolist()
    result = torch.empty(sum(incoming), *rows.shape[1:], dtype=rows.dtype, device=to)
    targets = result.split(incoming)
    step = max(1, slice_bytes // (group.size * math.prod(rows.shape[1:]) * rows.element_size()))
    for start in range(0, int(counts.max()), step):
        sent, filled = ([run[start : start + step] for run in runs] for runs in (outgoing, targets))
        message = rows.index_select(0, torch.cat(sent).to(rows.device)).to(group.device)
        sizes = [len(run) for run in filled]
        received = group.all_to_all(message, [len(run) for run in sent], sizes)
        for target, run in zip(filled, received.split(sizes), strict=True):
            target.copy_(run)
    return result


def move_rows(group: Group, columns: dict[str, Tensor], destinations: Tensor, slice_bytes: int) -> None:
    """Send row i of every column to rank `destinations[i]`. Columns are replaced one by one, to bound memory."""
    counts = group.all_gather_counts(destinations.bincount(minlength=group.size).tolist())
    order = destinations.argsort(stable=True)
    for name in sorted(columns):
        columns[name] = send_rows(group, columns[name], order, counts, slice_bytes, group.device)


def stream_to_first(
    group: Group, columns: Mapping[str, Tensor], positions: Tensor, total: int, part_rows: int, slice_bytes: int
) -> Iterator[dict[str, Tensor]]:
    """Yield copies of all ranks' rows on rank 0's `vector_device`, in parts, in the order of their global `positions`.

    The other ranks get empty parts, and must take them all too.
    """
    ascending, order = positions.sort()
    to, starts = vector_device(group), torch.arange(0, total + part_rows, part_rows, device=positions.device)
    for low, high in pairwise(torch.searchsorted(ascending, starts).tolist()):
        counts = group.all_gather_counts([high - low] + [0] * (group.size - 1))
        part = {
            name: send_rows(group, columns[name], order[low:high], counts, slice_bytes, to) for name in sorted(columns)
        }
        if group.size > 1:  # the rows came by sender
            arrival = send_rows(group, positions, order[low:high], counts, slice_bytes, to).argsort()
            part = {name: rows[arrival] for name, rows in part.items()}
        yield part
