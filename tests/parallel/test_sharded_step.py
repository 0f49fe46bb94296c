"""A step and a survey on several real processes, against one."""

import functools
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from splatapp.parallel.group import Group
from splatapp.parallel.transfer import move_rows
from splatapp.train import survey as survey_module
from splatapp.train.rebalance import loads, rebalance
from splatapp.train.step import differentiate, take_step
from splatapp.train.survey import survey
from tests.parallel.ranks import on_ranks
from tests.support import named_engine, tiny_training

SMALL = {"max_gaussians": 240, "downscale": 14, "slice_bytes": 1024}
COLLECTIVES = ["all_reduce", "all_to_all_single", "all_gather", "all_to_all", "broadcast", "barrier", "reduce", "send"]


def gradients_by_id(training):
    backward = differentiate(training, [visit.view for visit in training.scene.queues.batch(0)], 3)
    dense = training.shard.params.new_zeros(training.counters.next_id, 64)
    dense[training.shard.ids[backward.projection.index.distinct]] = backward.grad_params
    return backward.loss, dense


def steps(group, engine_name):
    results = {}
    with named_engine(engine_name, group.local_rank) as engine:
        for batch_size in (1, 4):  # with 1, most ranks have no view
            training = tiny_training(engine, group, batch_size=batch_size, **SMALL)
            results[f"batch {batch_size}"] = gradients_by_id(training)
        move_rows(group, training.shard.columns, torch.zeros(len(training.shard), dtype=torch.int64), 1024)
        results["empty shards"] = gradients_by_id(training)
        take_step(training, [])
    return results


@functools.cache
def on_one_rank(engine_name):
    return steps(Group(), engine_name)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("engine_name", ["cpu", "doubles", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_loss_and_gradients_equal_one_ranks(engine_name, ranks):
    if engine_name == "cuda" and torch.cuda.device_count() < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    results = on_ranks(ranks, steps, engine_name)
    for case, (loss, gradients) in on_one_rank(engine_name).items():
        losses, parts = zip(*(result[case] for result in results), strict=True)
        assert float(sum(losses)) == pytest.approx(float(loss), rel=1e-5)
        assert gradients.norm() > 0 and (sum(parts) - gradients.cpu()).norm() <= 1e-5 * gradients.norm().cpu()


def count_collectives(group, **options):
    training = tiny_training(None, group, **SMALL, **options)
    with ExitStack() as stack:
        spies = [stack.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name))) for name in COLLECTIVES]
        take_step(training, [0, 0, 0])
    return sum(spy.call_count for spy in spies)


def surveyed(training):
    found = survey(training)
    totals = torch.zeros(training.counters.next_id, 2)
    totals[training.shard.ids] = torch.stack([found.degrees, found.visibilities], dim=1)
    return totals, found.ties


def measurements(group):
    training = tiny_training(None, group, batch_size=4, **SMALL)
    results = {
        "collectives": [count_collectives(group, batch_size=b, sh_degree=d, sh_until=0) for b, d in ((1, 0), (16, 3))],
        "photos": len(training.scene.photos),
        "dealt": int(loads(training.shard.degrees, 42).sum()),
        "survey": surveyed(training),
    }
    with mock.patch.object(survey_module, "chunked_all_reduce", lambda _, vector, *__: vector):
        results["unreduced"] = surveyed(training)
    move_rows(group, training.shard.columns, torch.zeros(len(training.shard), dtype=torch.int64), 1024)
    rebalance(training)
    return results | {"rebalanced": int(loads(training.shard.degrees, 42).sum()), "resurveyed": surveyed(training)}


@pytest.fixture(scope="module")
def two():
    return on_ranks(2, measurements)


def test_a_step_makes_four_collectives(two):
    assert [rank["collectives"] for rank in two] == [[4, 4], [4, 4]]


def test_each_rank_loads_only_its_photos_and_carries_half_the_load(two):
    assert [rank["photos"] for rank in two] == [24, 24]
    for moment in ("dealt", "rebalanced"):
        assert two[0][moment] == pytest.approx(two[1][moment], rel=0.05)


def test_the_survey_equals_one_ranks_and_needs_its_reduction(two):
    totals, ties = surveyed(tiny_training(batch_size=4, **SMALL))
    for case in ("survey", "resurveyed"):
        assert torch.equal(two[0][case][0] + two[1][case][0], totals) and two[0][case][1] == two[1][case][1] == ties
    assert not torch.equal(two[0]["unreduced"][0] + two[1]["unreduced"][0], totals)
