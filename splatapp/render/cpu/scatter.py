"""The CPU kernels under `RowIndex`: a counting sort, and sums over segments."""

import numpy as np
import torch
from torch import Tensor

from splatapp.core.tensors.indices import numpy_index_dtype
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import WIDTH, fill
from splatapp.simd.memory import CACHE_LINE, at, load, next_task, prefetch, store, widened
from splatapp.simd.threads import run_tasks, task_count

_ROWS_PER_TASK = 4096
_LOOKAHEAD = 12  # rows


def group_rows(ids: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor, int]:
    """The distinct ids [U], the rows grouped by id [M], the groups' starts [U + 1], and the longest length."""
    values = ids.contiguous().numpy()
    row_dtype, most = numpy_index_dtype(len(values)), min(size, len(values))
    distinct = recycled("distinct ids", (most + 1,), values.dtype)
    order = recycled("row order", (len(values),), row_dtype)
    starts = recycled("group starts", (most + 1,), row_dtype)
    count, longest = _group(values, recycled("id cursors", (size,), row_dtype), distinct, order, starts)
    arrays = distinct[:count], order, starts[: count + 1]
    return torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1]), torch.from_numpy(arrays[2]), longest


def sum_segments(rows: Tensor, order: Tensor | None, starts: Tensor) -> Tensor:  # [M, C] -> [U, C]
    """Row u is the sum of `rows[order[starts[u]:starts[u + 1]]]`, first to last."""
    values, bounds = rows.contiguous().numpy(), starts.numpy()
    sums = recycled("segment sums", (len(bounds) - 1, values.shape[1]), values.dtype)
    run_tasks(
        _sum_float32 if values.dtype == np.float32 else _sum_any,
        task_count(len(values) + len(sums), _ROWS_PER_TASK),
        *(values, None if order is None else order.numpy(), bounds, sums),
    )
    return torch.from_numpy(sums)


@kernel
def _group(
    ids: np.ndarray, cursor_array: np.ndarray, distinct: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> tuple[int, int]:
    cursors, grouped = at(cursor_array, 0), at(order, 0)
    for entry in range(len(cursor_array)):
        cursors[entry] = 0
    for row in range(len(ids)):
        cursors[ids[row]] += 1
    count = position = longest = 0
    for entry in range(len(cursor_array)):
        length = cursors[entry]
        # Written for absent ids too and then overwritten, which is cheaper than a branch.
        distinct[count] = entry
        starts[count] = cursors[entry] = position
        count += length > 0
        position += length
        longest = max(longest, length)
    starts[count] = position
    for row in range(len(ids)):
        position = cursors[ids[row]]
        grouped[position] = row
        cursors[ids[row]] = position + 1
    return count, longest


@inlined
def _first_segment(starts: np.ndarray, task: int) -> int:
    """Tasks hold equal numbers of rows read plus rows written, however the segments fall."""
    low, high = 0, len(starts) - 1
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + middle < task * _ROWS_PER_TASK:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _row(order: np.ndarray | None, position: int) -> int:
    if order is None:
        return position
    return at(order, position)[0]


@kernel
def _sum_float32(
    counter: np.ndarray,
    tasks: int,
    rows: np.ndarray,  # [M, C] float32
    order: np.ndarray | None,  # [M]
    starts: np.ndarray,  # [U + 1]
    sums: np.ndarray,  # [U, C]
) -> None:
    columns = rows.shape[1]
    whole = columns - columns % WIDTH
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for segment in range(_first_segment(starts, task), _first_segment(starts, task + 1)):
            first, stop = widened(starts[segment]), widened(starts[segment + 1])
            total = at(sums, segment * columns)
            for column in range(0, whole, WIDTH):
                store(total, column, fill(0.0))
            for column in range(whole, columns):
                total[column] = 0
            for position in range(first, stop):
                ahead = _row(order, min(position + _LOOKAHEAD, len(rows) - 1)) * columns
                for column in range(0, columns, CACHE_LINE):
                    prefetch(rows, ahead + column)
                row = at(rows, _row(order, position) * columns)
                for column in range(0, whole, WIDTH):
                    store(total, column, load(total, column) + load(row, column))
                for column in range(whole, columns):
                    total[column] += row[column]


@kernel
def _sum_any(
    counter: np.ndarray,
    tasks: int,
    rows: np.ndarray,  # [M, C] of any type
    order: np.ndarray | None,  # [M]
    starts: np.ndarray,  # [U + 1]
    sums: np.ndarray,  # [U, C]
) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for segment in range(_first_segment(starts, task), _first_segment(starts, task + 1)):
            for column in range(rows.shape[1]):
                total = rows.dtype.type(0)
                for position in range(widened(starts[segment]), widened(starts[segment + 1])):
                    total += rows[_row(order, position), column]
                sums[segment, column] = total
