"""A step and a survey on several real processes, against one."""

import functools
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from splatapp.parallel.group import Group
from splatapp.parallel.transfer import move_rows
from splatapp.train.benchmark.timing import take_step
from splatapp.train.densify.rebalance import loads, rebalance
from splatapp.train.results import survey as survey_module
from splatapp.train.results.survey import survey
from tests.parallel.ranks import on_ranks
from tests.support import gradients_of, named_engine, tiny_trainer

SMALL = {"max_gaussians": 240, "downscale": 14, "slice_bytes": 1024}
COLLECTIVES = ["all_reduce", "all_to_all_single", "all_gather", "all_to_all", "broadcast", "barrier", "reduce", "send"]


def gradients_by_id(trainer):
    backward = gradients_of(trainer, [visit.view for visit in trainer.sampler.visits(0)], 3)
    dense = trainer.state.shard.params.new_zeros(trainer.state.counters.next_id, 64)
    dense[trainer.state.shard.ids[backward.projection.index.distinct]] = backward.grad_params
    return backward.loss, dense


def steps(group, engine_name):
    results = {}
    with named_engine(engine_name, group.local_rank) as engine:
        for batch_size in (1, 4):  # with 1, most ranks have no view
            trainer = tiny_trainer(engine, group, batch_size=batch_size, **SMALL)
            results[f"batch {batch_size}"] = gradients_by_id(trainer)
        trainer = tiny_trainer(engine, group, batch_size=2, surfaces=True, depth_from="points", **SMALL)
        trainer.state.counters.progress = 0.5
        results["surfaces"] = gradients_by_id(trainer)
        move_rows(group, trainer.state.shard.columns, torch.zeros(len(trainer.state.shard), dtype=torch.int64), 1024)
        results["empty shards"] = gradients_by_id(trainer)
        take_step(trainer)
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
    trainer = tiny_trainer(None, group, **SMALL, **options)
    with ExitStack() as stack:
        spies = [stack.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name))) for name in COLLECTIVES]
        take_step(trainer)
    return sum(spy.call_count for spy in spies)


def surveyed(trainer):
    found = survey(trainer.state, trainer.runtime, trainer.scene, trainer.sampler, trainer.plan.config)
    totals = torch.zeros(trainer.state.counters.next_id, 2)
    totals[trainer.state.shard.ids] = torch.stack([found.view_degrees, found.visibilities], dim=1)
    return totals, found.view_overlap


def measurements(group):
    trainer = tiny_trainer(None, group, batch_size=4, **SMALL)
    results = {
        "collectives": [count_collectives(group, batch_size=b, sh_degree=d, sh_until=0) for b, d in ((1, 0), (16, 3))],
        "photos": len(trainer.runtime.images.host),
        "dealt": int(loads(trainer.state.shard.view_degrees, 42).sum()),
        "survey": surveyed(trainer),
    }
    with mock.patch.object(survey_module, "chunked_all_reduce", lambda _, vector, *__: vector):
        results["unreduced"] = surveyed(trainer)
    move_rows(group, trainer.state.shard.columns, torch.zeros(len(trainer.state.shard), dtype=torch.int64), 1024)
    rebalance(trainer.state.shard, group, trainer.plan, 0)
    return results | {
        "rebalanced": int(loads(trainer.state.shard.view_degrees, 42).sum()),
        "resurveyed": surveyed(trainer),
    }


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
    totals, overlap = surveyed(tiny_trainer(batch_size=4, **SMALL))
    for case in ("survey", "resurveyed"):
        assert torch.equal(two[0][case][0] + two[1][case][0], totals) and two[0][case][1] == two[1][case][1] == overlap
    assert not torch.equal(two[0]["unreduced"][0] + two[1]["unreduced"][0], totals)


def running_out_on_rank_1(group):
    """By stage: the steps that report it, and whether this rank's Gaussians stayed as they were from then on."""
    outcomes = {}
    for stage in ("project", "rasterise", "rasterise_backward", "project_backward", "prefetch", "adam"):
        trainer = tiny_trainer(None, group, batch_size=3, stereo_seeds=0, **SMALL)
        results, error = take_step(trainer), torch.OutOfMemoryError("CUDA out of memory.")
        failing = mock.patch.object(
            trainer.runtime.images if stage == "prefetch" else trainer.runtime.engine, stage, side_effect=error
        )
        with failing if group.rank == 1 else ExitStack():
            results += take_step(trainer)
        before = trainer.state.shard.params.clone()
        results += take_step(trainer)
        unchanged = torch.equal(trainer.state.shard.params, before)
        outcomes[stage] = [result.step for result in results if result.out_of_memory], unchanged
    return outcomes


def test_a_rank_that_runs_out_of_memory_anywhere_in_a_step_keeps_up_and_all_hear_of_it():
    wanted = dict.fromkeys(
        ("project", "rasterise", "rasterise_backward", "project_backward", "prefetch"), ([2, 3], True)
    )
    assert on_ranks(2, running_out_on_rank_1) == 2 * [wanted | {"adam": ([3], True)}]
