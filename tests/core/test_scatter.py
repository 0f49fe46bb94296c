import numpy as np
import pytest
import torch

from splatapp.core.tensors import indices
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.render.scatter import RowIndex, sum_segments_in_torch
from splatapp.simd.threads import using_threads

ROWS, SIZE = 70_000, 80_000
RNG = np.random.default_rng(0)
IDS = {
    "equal": np.full(ROWS, 7),
    "distinct": RNG.permutation(SIZE)[:ROWS],
    "skewed": RNG.zipf(1.3, ROWS) % SIZE,
    "one": np.array([SIZE - 1]),
    "none": np.zeros(0),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pattern", IDS)
@pytest.mark.parametrize(
    ("columns", "dtype"), [(3, torch.int32), (16, torch.int32), (59, torch.int32), (16, torch.int64)]
)
def test_scatter_is_index_add_in_float64(pattern, columns, dtype, device):
    ids = torch.tensor(IDS[pattern]).to(dtype)
    rows = torch.rand(len(ids), columns)
    wanted = torch.zeros(SIZE, columns, dtype=torch.float64).index_add_(0, ids, rows.double())
    index = RowIndex.of(ids.to(device), SIZE)
    torch.testing.assert_close(index.scatter(rows.to(device)).cpu().double(), wanted, rtol=2e-6, atol=0)
    assert torch.equal(index.distinct.cpu(), ids.unique())
    assert torch.equal(index.gather(wanted.to(device)).cpu(), wanted[ids])


def test_the_order_of_addition_is_fixed(monkeypatch):
    ids, rows = torch.tensor(IDS["skewed"], dtype=torch.int32), torch.randn(ROWS, 16)
    with using_threads(1):
        wanted = RowIndex.of(ids, SIZE).scatter(rows)
    with using_threads(5):
        assert torch.equal(RowIndex.of(ids, SIZE).scatter(rows), wanted)
    monkeypatch.setattr(indices, "INT32_LIMIT", 100)
    wide = RowIndex.of(ids.long(), SIZE)
    assert wide.order.dtype == torch.int64 and torch.equal(wide.scatter(rows), wanted)


def test_the_gpus_way_gives_the_same_groups_and_sums():
    visible = torch.rand(4, 300) < 0.3
    visible[2] = False
    offsets = Offsets.from_counts(visible.sum(1).tolist(), torch.device("cpu"))
    unsorted = RowIndex.of_visible(visible, offsets, int(visible.any(0).sum()))
    counted, rows = RowIndex.of(unsorted.ids, 300), torch.randn(offsets.total, 16)
    for name in ("distinct", "order", "starts"):
        torch.testing.assert_close(getattr(unsorted, name), getattr(counted, name))
    torch.testing.assert_close(sum_segments_in_torch(rows, unsorted.order, unsorted.starts), counted.sum(rows))


@pytest.mark.parametrize("bad", [-1, 5])
def test_ids_outside_the_table_are_refused(bad):
    with pytest.raises(IndexError):
        RowIndex.of(torch.tensor([0, bad]), 5)


def test_jagged_segments_and_promotion():
    jagged = Jagged(torch.arange(5), Offsets.from_counts([2, 0, 3], torch.device("cpu")))
    assert [segment.tolist() for segment in jagged] == [[0, 1], [], [2, 3, 4]]
    assert jagged.offsets.host.dtype == torch.int32 and not jagged.offsets.host.is_pinned()
    assert Offsets.from_counts([2**31 - 1], torch.device("cpu")).host.dtype == torch.int32
    assert Offsets.from_counts([2**31 - 1, 1], torch.device("cpu")).host.tolist() == [0, 2**31 - 1, 2**31]


def test_offsets_bound_for_a_gpu_ask_for_pinned_memory_and_do_not_block(monkeypatch):
    asked, make = {}, torch.tensor
    monkeypatch.setattr(torch, "tensor", lambda values, dtype, **how: asked.update(how) or make(values, dtype=dtype))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _, **how: asked.update(how) or tensor)
    Offsets.from_counts([1, 2], torch.device("cuda"))
    assert asked == {"device": "cpu", "pin_memory": True, "non_blocking": True}


@pytest.mark.cuda
def test_offsets_on_a_gpu():
    offsets = Offsets.from_counts([1, 2], torch.device("cuda"))
    assert offsets.host.is_pinned() and offsets.uploaded.is_cuda and offsets.uploaded.tolist() == [0, 1, 3]
