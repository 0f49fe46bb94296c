"""A lone rank chooses, surveys and gathers on its device, and reads only counts and finished results."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from splatapp.parallel.group import Group
from splatapp.parallel.reduce import vector_device
from splatapp.train.benchmark.timing import take_step
from splatapp.train.densify import selection
from splatapp.train.results.gather import gather_model
from splatapp.train.results.survey import survey_and_prune
from splatapp.train.shard import Shard
from tests.render.test_waits import Watch
from tests.support import population_of, tiny_trainer

SUMS = {"index_add", "index_add_", "scatter_add", "scatter_add_", "scatter_reduce", "scatter_reduce_", "cumsum"}
SERIAL = {"kthvalue", "median", "nanmedian"}


class OrderWatch(Watch):
    """Also refuses what a GPU would add in any order, or would give to one block of threads."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        adds = name in SUMS or (name.startswith("index_put") and len(arguments) > 3 and arguments[3])
        assert name not in SERIAL and not (adds and arguments[0].is_floating_point()), name
        return super().__torch_dispatch__(function, types, arguments, keywords)


class Reads(TorchFunctionMode):
    """The shape of all that is copied to the host."""

    def __init__(self, watch):
        super().__init__()
        self.watch, self.shapes = watch, []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ in ("cpu", "numpy", "tolist") and self.watch.on_device(arguments[0]):
            self.shapes.append(tuple(arguments[0].shape))
        return function(*arguments, **keywords or {})


@contextmanager
def watching(trainer, monkeypatch):
    watch, engine = OrderWatch(trainer.state.shard.columns), trainer.runtime.engine

    def as_kernel(method):
        def run(*arguments, **keywords):
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                result = method(*arguments, **keywords)
            watch.mark(result if isinstance(result, torch.Tensor) else [result.splats2d.values, result.index.ids])
            return result

        return run

    for name in ("project", "blend_weights"):
        monkeypatch.setattr(engine, name, as_kernel(getattr(engine, name)))
    # On the CPU, these go through numpy for the sake of its threads.
    monkeypatch.setattr("splatapp.train.shard.take_rows", lambda column, rows: column.index_select(0, rows))
    monkeypatch.setattr("splatapp.render.scatter.RowIndex.gather", lambda self, values: values[self.ids])
    with watch, Reads(watch) as reads:
        yield SimpleNamespace(waits=watch.waits, shapes=reads.shapes)


@pytest.fixture
def trainer():
    trainer = tiny_trainer(downscale=16, stereo_seeds=0)
    for _ in range(3):
        take_step(trainer)
    return trainer


def test_only_a_lone_rank_keeps_its_vectors_on_the_device():
    card = torch.device("cuda", 0)
    assert [vector_device(SimpleNamespace(size=size, device=card)).type for size in (1, 2)] == ["cuda", "cpu"]


def test_choosing_and_editing_read_only_counts(trainer, monkeypatch):
    population, before = population_of(trainer), len(trainer.state.shard)
    with watching(trainer, monkeypatch) as seen:
        keep = population.survivors(population.seen)
        copies = population.highest(population.absolute_gradients, 50) + population.sample(keep / 2, 30)
        population.edit(keep, copies)
    assert seen.shapes == [] and len(seen.waits) < 15
    assert int(copies.sum()) == 80 and len(population) != before


def test_the_survey_reads_one_number_for_each_view_at_its_end(trainer, monkeypatch):
    with watching(trainer, monkeypatch) as seen:
        survey_and_prune(trainer.state, trainer.runtime, trainer.scene, trainer.sampler, trainer.plan.config)
    assert seen.shapes == [(48,), (48,)] and len(seen.waits) < 8
    assert len(trainer.state.counters.view_overlap) == 42


def test_a_snapshot_reads_only_the_rows_and_columns_that_it_keeps(trainer, monkeypatch):
    with watching(trainer, monkeypatch) as seen:
        model = gather_model(trainer.state, trainer.runtime.group, trainer.scene, trainer.plan.config, 100, 0)
    assert seen.shapes == [(100, 16), (100,)] and len(model.gaussians) == 100


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_choices_are_exact_and_ties_go_by_id(device):
    count, generator, group = 5000, torch.Generator().manual_seed(0), Group()
    group.connect(torch.device(device), 60)
    ids, scores = torch.randperm(count, generator=generator), torch.randint(-2, 9, (count,), generator=generator) / 8
    shard = Shard.fresh(torch.zeros(count, 16, device=device), ids.int(), ids)
    ranked = sorted((row for row in range(count) if scores[row] > 0), key=lambda row: (-scores[row], ids[row]))
    uniforms = torch.rand(900, generator=generator, dtype=torch.float64)
    weights, scores = scores.clamp(min=0), scores.to(device)
    for wanted in (1, 700, 2 * count):
        chosen = selection.highest(shard, scores, wanted, group, 1024)
        assert chosen.nonzero()[:, 0].tolist() == sorted(ranked[:wanted])
    ends = weights[ids.argsort()].double().cumsum(0)
    drawn = (ends <= uniforms[:, None] * ends[-1]).sum(1).bincount(minlength=count)[ids]
    assert torch.equal(selection.times_drawn(shard, weights.to(device), uniforms, group, 1024).cpu(), drawn)
