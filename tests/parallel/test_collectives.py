"""The collectives, on three real processes over gloo."""

from unittest import mock

import pytest
import torch

from splatapp.core.tensors.jagged import Offsets
from splatapp.parallel.balance import deal_by_load, rebalancing_plan
from splatapp.parallel.exchange import Exchange
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import chunked_all_reduce, global_positions
from splatapp.parallel.transfer import move_rows, stream_to_first
from tests.parallel.ranks import on_ranks

CPU = torch.device("cpu")
LENGTHS = [1000, 0, 777]
COUNTS = {"wide": [[2, 0, 1, 3, 1], [0, 0, 0, 0, 0], [1, 0, 4, 0, 2]], "narrow": [[2], [3], [0]], "none": [[0, 0]] * 3}


def reductions(group):
    torch.manual_seed(group.rank)
    results = {}
    for reduction, dtype in (("sum", torch.int64), ("max", torch.int64), ("max", torch.float32)):
        vector = torch.randint(-(2**50), 2**49, (LENGTHS[group.rank],)).to(dtype)
        single = torch.nn.functional.pad(vector, (0, 1000 - len(vector)), value=0 if reduction == "sum" else -(2**62))
        with mock.patch.object(group, "all_reduce", wraps=group.all_reduce) as spy:
            chunked = chunked_all_reduce(group, vector, reduction, slice_bytes=96)
        storages = {
            (s.data_ptr(), s.nbytes()) for s in (call.args[0].untyped_storage() for call in spy.call_args_list[1:])
        }
        results[f"{reduction} {dtype}"] = (chunked, group.all_reduce(single, reduction), [size for _, size in storages])
    return results


def exchanges(group):
    results = {}
    for name, counts in COUNTS.items():
        own = counts[group.rank]
        ids = torch.tensor([100 * item + 10 * group.rank + k for item, n in enumerate(own) for k in range(n)]).int()
        rows = ids[:, None] + torch.tensor([0.25, 0.5, 0.75])
        exchange = Exchange(group, Offsets.from_counts(own, CPU))
        arrived = exchange.deliver(rows, ids)
        results[name] = rows, arrived, exchange.send_back([-rows for rows, _ in arrived], like=rows)
    return results


def transfers(group):
    ids = torch.randperm(900, generator=torch.Generator().manual_seed(0)).split([800, 0, 100])[group.rank] * 7
    columns = {"ids": ids, "values": ids[:, None].expand(-1, 5).float()}
    streamed = list(stream_to_first(group, columns, *global_positions(group, ids, 1024), 400, 1024))
    destinations = rebalancing_plan(group, ids % 50 + 1, torch.arange(len(ids)))
    move_rows(group, columns, destinations, 1024)
    settled = rebalancing_plan(group, columns["ids"] % 50 + 1, torch.arange(len(columns["ids"])))
    return streamed, ids, columns, settled


def everything(group):
    group.connect(CPU, 60)
    return {part.__name__: part(group) for part in (reductions, exchanges, transfers)}


@pytest.fixture(scope="module")
def ranks():
    return on_ranks(3, everything)


def test_a_chunked_reduction_is_a_single_one_to_the_bit_through_one_slice(ranks):
    for rank in ranks:
        for chunked, single, buffer_sizes in rank["reductions"].values():
            assert torch.equal(chunked, single) and buffer_sizes == [96]


def test_float_sums_are_refused():
    with pytest.raises(TypeError, match="fixed point"):
        chunked_all_reduce(Group(), torch.ones(3), "sum", 1024)


@pytest.mark.parametrize("name", COUNTS)
def test_segments_reach_their_homes_and_results_come_back(ranks, name):
    for number, rank in enumerate(ranks):
        rows, arrived, returned = rank["exchanges"][name]
        for item, (item_rows, ids) in zip(range(number, len(COUNTS[name][0]), 3), arrived, strict=True):
            assert ids.tolist() == [100 * item + 10 * r + k for r in range(3) for k in range(COUNTS[name][r][item])]
            assert torch.equal(item_rows[:, 1], ids + 0.5)
        assert torch.equal(returned, -rows)


def test_rows_stream_to_the_first_rank_in_order(ranks):
    parts = ranks[0]["transfers"][0]
    assert [len(part["ids"]) for part in parts] == [400, 400, 100]
    assert torch.equal(torch.cat([part["values"][:, 4] for part in parts]), torch.arange(900) * 7.0)
    assert not any(len(part["ids"]) for part in ranks[2]["transfers"][0])


def test_rebalancing_evens_the_loads_and_moves_only_the_surplus(ranks):
    _, before, after, settled = zip(*(rank["transfers"] for rank in ranks), strict=True)
    loads = [int((columns["ids"] % 50 + 1).sum()) for columns in after]
    assert max(loads) - min(loads) <= 100 and settled == (None,) * 3
    assert torch.equal(torch.cat([columns["ids"] for columns in after]).sort().values, torch.arange(900) * 7)
    assert all(torch.equal(columns["values"][:, 0], columns["ids"].float()) for columns in after)
    assert torch.isin(before[2], after[2]["ids"]).all() and torch.isin(after[0]["ids"], before[0]).all()


def test_dealing_is_by_load():
    loads = torch.tensor([100, 1, 1, 1] * 50)  # dealt by count, one rank would get every heavy item
    totals = torch.zeros(4, dtype=torch.int64).index_add_(0, deal_by_load(loads, 4), loads)
    assert totals.max() < 1.05 * totals.double().mean()
