"""Running out of memory, and the late reading of a GPU's results."""

import math

import pytest
import torch

from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError, SplatError
from splatapp.core.tensors.rng import normal, normal_on_device
from splatapp.parallel.group import Group
from splatapp.render.cpu.engine import CpuEngine
from splatapp.train import shard
from splatapp.train.benchmark.timing import take_step
from splatapp.train.events import Note, Planned, Stepped
from splatapp.train.job import Job
from splatapp.train.run import run_job
from splatapp.train.setup import start
from tests.support import checkpoint_steps, metrics_of, tiny_config, tiny_trainer, train


class LateEngine(CpuEngine):
    """Training treats it as a GPU."""

    device_kind, asynchronous = "cuda", True
    free = None

    def free_memory(self):
        return self.free


@pytest.fixture
def late(monkeypatch):
    engine = LateEngine()
    monkeypatch.setattr(start, "choose_engine", lambda *_: engine)
    return engine


def failing(real, when):
    def call(*arguments, **keywords):
        if when(*arguments):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(*arguments, **keywords)

    return call


def resume(run, **options):
    run_job(Job(config=tiny_config(**options), out=run, resuming=True), Group(), lambda _: None, ControlFlags())


@pytest.mark.parametrize("column_dimensions", [3, 1])  # an early column and a late one
def test_densification_that_runs_out_of_memory_stops_and_training_goes_on(tmp_path, monkeypatch, column_dimensions):
    too_large = failing(shard.take_rows, lambda column, rows: column.dim() == column_dimensions and len(rows) > 1250)
    monkeypatch.setattr(shard, "take_rows", too_large)
    events = train(tmp_path)
    (warning,) = (event.text for event in events if isinstance(event, Note) and event.warning)
    most = max(event.gaussians for event in events if isinstance(event, Stepped))
    assert warning == f"memory is short, so densification stops at {most:,} Gaussians." and 1100 < most <= 1250
    assert metrics_of(tmp_path)["steps"] == 120 and metrics_of(tmp_path)["psnr"] > 19


@pytest.mark.parametrize("stage", ["project", "rasterise", "descend", "project_backward", "adam"])
def test_a_step_that_runs_out_leaves_a_checkpoint_that_a_lower_budget_resumes(tmp_path, monkeypatch, stage):
    events, small = [], {"steps": 30, "downscale": 16, "stereo_seeds": 0}
    small["batch_size"] = 2 if stage in ("project_backward", "adam") else 1  # one view takes both in `descend`
    with monkeypatch.context() as patch:
        once = failing(getattr(CpuEngine, stage), lambda *_: len(events) == 20 and not events.append(None))
        patch.setattr(CpuEngine, stage, once)
        with pytest.raises(SplatError, match=r"saved at step 2\d.\n.*--resume .* --max-gaussians \d+"):
            train(tmp_path, lambda event: isinstance(event, Stepped) and events.append(event), **small)
    assert checkpoint_steps(tmp_path)[-1] in (20, 21)
    with pytest.raises(InputError, match="max_gaussians 1500 there, 400 here"):
        train(tmp_path, **small, max_gaussians=400)
    with pytest.raises(InputError, match="max_gaussians 1500 there, 1600 here"):
        resume(tmp_path, **small, max_gaussians=1600)
    resume(tmp_path, **small, max_gaussians=400)
    metrics = metrics_of(tmp_path)
    assert (metrics["steps"], metrics["skipped_steps"]) == (30, 0) and 300 < metrics["gaussians"] <= 400
    assert "max_gaussians: 400" in (tmp_path / "config.yaml").read_text()


def test_steps_that_a_gpu_had_no_memory_for_are_taken_again(tmp_path, late, monkeypatch):
    options, calls = {"steps": 60, "downscale": 16, "stereo_seeds": 0, "snapshots": 0, "grow_every": 0.25}, []
    train(tmp_path / "whole", **options)
    with monkeypatch.context() as patch:  # the first epoch ends at step 42
        patch.setattr(late, "rasterise", failing(late.rasterise, lambda *_: calls.append(1) or len(calls) == 41))
        with pytest.raises(SplatError, match="saved at step 39"):
            train(tmp_path / "parts", **options)
    train(tmp_path / "parts", **options)
    assert (tmp_path / "parts/splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()


def test_a_half_made_edit_is_never_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(shard.Shard, "widen_ids", failing(None, lambda *_: True))
    with pytest.raises(torch.OutOfMemoryError):
        train(tmp_path, downscale=16, stereo_seeds=0)
    assert checkpoint_steps(tmp_path) == []


def test_the_default_budget_follows_free_memory_and_a_resumed_run_keeps_it(tmp_path, late):
    def budget(free, run):
        late.free, plans = free, []
        job = Job(config=tiny_config(max_gaussians=None), out=run, dry_run=True)
        run_job(job, Group(), plans.append, ControlFlags())
        return next(event.plan.max_gaussians for event in plans if isinstance(event, Planned))

    assert 10_000 < budget(3e7, tmp_path) < 0.6 * budget(6e7, tmp_path) < 0.6 * budget(8e10, tmp_path)
    late.free, options = 3e7, {"max_gaussians": None, "stereo_seeds": 0, "steps": 40, "grow_until": 0}
    train(tmp_path, flags=ControlFlags(stop_signal=15), **options)
    late.free = 8e10
    (plan,) = (event.plan for event in train(tmp_path, **options) if isinstance(event, Planned))
    assert plan.max_gaussians == budget(3e7, tmp_path)


def test_densification_stops_when_it_would_leave_no_room_for_a_step(tmp_path, late):
    late.free = 200 * 64 * 48 + 1200 * 584
    steps = [event for event in train(tmp_path) if isinstance(event, Stepped)]
    assert 1100 < max(step.gaussians for step in steps) <= 1200 and len(steps) == 120


@pytest.mark.parametrize("options", [{}, {"strategy": "mcmc"}])
def test_late_reports_change_nothing(tmp_path, monkeypatch, options):
    prompt = train(tmp_path / "prompt", **options, steps=50)
    monkeypatch.setattr(start, "choose_engine", lambda *_: LateEngine())
    late = train(tmp_path / "late", **options, steps=50)
    losses = [[(x.step, x.loss) for x in events if isinstance(x, Stepped)] for events in (prompt, late)]
    assert losses[0] == losses[1]
    assert (tmp_path / "late/splats.ply").read_bytes() == (tmp_path / "prompt/splats.ply").read_bytes()


def test_reports_come_in_batches_and_a_bad_step_is_masked_before_it_is_known(monkeypatch):
    trainer = tiny_trainer(LateEngine(), downscale=16)
    assert [len(take_step(trainer)) for _ in range(10)] == [0] * 8 + [8, 0]
    before, real = trainer.state.shard.params.clone(), trainer.runtime.engine.loss
    monkeypatch.setattr(trainer.runtime.engine, "loss", lambda *a: (real(*a)[0] * torch.nan, real(*a)[1]))
    assert take_step(trainer) == [] and torch.equal(trainer.state.shard.params, before)
    assert [(x.step, math.isnan(x.loss)) for x in trainer.runner.flush(trainer.state)] == [
        (9, False),
        (10, False),
        (11, True),
    ]
    assert trainer.state.counters.skipped_steps == 1


def test_a_run_with_late_reports_stops_and_resumes_without_a_trace(tmp_path, late):
    options = {"steps": 50, "downscale": 16, "snapshots": 0, "grow_every": 0.25}
    train(tmp_path / "whole", **options)
    train(tmp_path / "parts", flags=ControlFlags(stop_signal=15), **options)
    assert checkpoint_steps(tmp_path / "parts") == [9]
    train(tmp_path / "parts", **options)
    assert (tmp_path / "parts/splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()


def test_random_numbers_on_the_device_are_the_hosts():
    ids = torch.tensor([0, 1, 7, 2**31 - 1, 2**40])
    torch.testing.assert_close(normal_on_device(2**62, 9, ids, 3), torch.from_numpy(normal(2**62, 9, ids.numpy(), 3)))
