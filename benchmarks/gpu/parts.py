"""Four choices in the hot path, each against the plain alternative."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.gpu.bench import Bench, Results
from splatapp.core.tensors.jagged import Offsets
from splatapp.parallel.environment import Placement
from splatapp.parallel.group import Group, Reduction
from splatapp.parallel.reduce import chunked_all_reduce
from splatapp.render.engine import AdamStep
from splatapp.render.scatter import RowIndex

_VIEWS, _COLUMNS, _UPLOADS = 4, 64, 20


def parts(bench: Bench) -> Results:
    device, size = bench.engine.device, bench.gaussians
    yield "offsets_milliseconds", _offsets(bench)
    batch = (torch.rand(_VIEWS, size, generator=torch.Generator().manual_seed(0)) < 0.4).nonzero()[:, 1].to(device)
    patterns = {
        "a_batch_of_4": batch,
        "all_distinct": torch.randperm(size, device=device),
        "all_equal": torch.zeros(size, dtype=torch.int64, device=device),
    }
    yield "scatter_milliseconds", {name: _scatter(bench, ids) for name, ids in patterns.items()}
    yield "indices", {"int32": _indices(bench, batch, torch.int32), "int64": _indices(bench, batch, torch.int64)}
    yield "reduction_peak_bytes", _reduction(bench)


def _offsets(bench: Bench) -> dict[str, float]:
    """Per upload, each behind a kernel as in a step. A pageable copy waits for that kernel, and the card then idles."""
    device, busy = bench.engine.device, torch.zeros(16 * bench.gaussians, device=bench.engine.device)

    def each(upload: Callable[[], Tensor]) -> float:
        return bench.milliseconds(lambda: [busy.add_(upload()[0]) for _ in range(_UPLOADS)]) / _UPLOADS

    return {
        "pinned": each(lambda: Offsets.from_counts([100] * _VIEWS, device).uploaded),
        "pageable": each(lambda: Offsets.from_counts([100] * _VIEWS, torch.device("cpu")).host.to(device)),
    }


def _grouped(bench: Bench, ids: Tensor) -> RowIndex:
    from splatapp.render.cuda.kernels.scatter import sum_segments  # late, since other stages can do without Triton

    return replace(RowIndex.of(ids, bench.gaussians), summer=sum_segments if ids.is_cuda else None)


def _scatter(bench: Bench, ids: Tensor) -> dict[str, float]:
    rows, narrow = torch.randn(len(ids), _COLUMNS, device=ids.device), ids.int()
    params, index = rows.new_zeros(bench.gaussians, _COLUMNS).requires_grad_(), _grouped(bench, narrow)
    gathered = params[ids]
    return {
        "ours_in_a_step": bench.milliseconds(lambda: index.sum(rows)),
        "ours_with_sorting_and_a_full_table": bench.milliseconds(lambda: _grouped(bench, narrow).scatter(rows)),
        "backward_of_indexing": bench.milliseconds(
            lambda: torch.autograd.grad(gathered, params, rows, retain_graph=True)
        ),
        "index_add": bench.milliseconds(lambda: torch.zeros_like(params).index_add_(0, ids, rows)),
    }


def _indices(bench: Bench, ids: Tensor, dtype: torch.dtype) -> dict[str, float]:
    index, rows = _grouped(bench, ids), torch.randn(len(ids), _COLUMNS, device=ids.device)
    arrays = {name: getattr(index, name).to(dtype) for name in ("ids", "distinct", "order", "starts")}
    index, step = replace(index, **arrays), AdamStep(torch.ones(_COLUMNS), 0.9, 0.999, 1e-15)
    params, moments = rows.new_zeros(bench.gaussians, _COLUMNS), rows.new_zeros(bench.gaussians, 2, _COLUMNS)
    return {
        "bytes": sum(array.nbytes for array in arrays.values()),
        "sort_milliseconds": bench.milliseconds(lambda: index.ids.sort(stable=True)),
        "scatter_and_adam_milliseconds": bench.milliseconds(
            lambda: bench.engine.adam(params, moments, index.distinct, index.sum(rows), step)
        ),
    }


class _SilentPeer(Group):
    """Two ranks, of which the other adds nothing. What crosses the device is the same, and one card is enough."""

    def all_reduce(self, tensor: Tensor, reduction: Reduction = "sum") -> Tensor:
        return tensor


def _reduction(bench: Bench) -> dict[str, int]:
    group, vector = _SilentPeer(Placement(0, 2, 0, 2)), torch.ones(bench.reduced_length, dtype=torch.int64)
    group.device, peaks = bench.engine.device, {}
    for name, slice_bytes in (("chunked", bench.config().slice_bytes), ("single", vector.nbytes)):
        bench.forget_peak()
        before = bench.peak_bytes()
        chunked_all_reduce(group, vector, "sum", slice_bytes)
        peaks[name] = bench.peak_bytes() - before
    return peaks
