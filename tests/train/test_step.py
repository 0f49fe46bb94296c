import math

import pytest
import torch

from splatapp.core.params import SH
from splatapp.core.photo import Photo
from splatapp.train.benchmark.timing import take_step
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import active_sh_degree, adam_step, crosses, target_count
from tests.support import gradients_of, psnrs_of, tiny_config, tiny_trainer


def dense_gradients(trainer, views):
    backward = gradients_of(trainer, views, 3)
    dense = torch.zeros_like(trainer.state.shard.params)
    dense[backward.projection.index.distinct] = backward.grad_params
    return backward.loss, dense


def test_a_batch_of_four_gives_the_mean_of_four_views(engine):
    trainer, views = tiny_trainer(engine, max_gaussians=300, downscale=12), [1, 2, 12, 30]
    loss, batch = dense_gradients(trainer, views)
    losses, singles = zip(*(dense_gradients(trainer, [view]) for view in views), strict=True)
    assert float(loss) == pytest.approx(float(sum(losses)) / 4, rel=1e-6)
    assert batch.norm() > 0 and (batch - sum(singles) / 4).norm() <= 1e-5 * batch.norm()


def test_every_engine_learns(engine):
    trainer = tiny_trainer(engine, steps=30, max_gaussians=200, downscale=16, batch_size=2)
    before = psnrs_of(trainer)
    for _ in range(30):
        take_step(trainer)
    assert all(new > old + 1 for new, old in zip(psnrs_of(trainer), before, strict=True))


def test_a_non_finite_step_is_skipped_and_counted(monkeypatch):
    trainer = tiny_trainer()
    take_step(trainer)
    before = {name: column.clone() for name, column in trainer.state.shard.columns.items()}
    real = trainer.runtime.engine.loss
    monkeypatch.setattr(trainer.runtime.engine, "loss", lambda *a: (real(*a)[0], real(*a)[1] * torch.nan))
    assert math.isnan(take_step(trainer)[0].loss)
    assert (trainer.state.counters.step, trainer.state.counters.skipped_steps) == (2, 1)
    torch.testing.assert_close(trainer.state.shard.columns, before, rtol=0, atol=0)


@pytest.mark.parametrize(("views", "batch_size"), [(10, 1), (10, 4), (12, 3), (3, 5)])
def test_each_epoch_counts_each_view_once(views, batch_size):
    sampler = ViewSampler(range(100, 100 + views), batch_size, seed=3)
    epochs = []
    for number in range(4):
        batches = [sampler.visits(number * sampler.epoch_steps + turn) for turn in range(sampler.epoch_steps)]
        epochs.append(tuple(visit.view for batch in batches for visit in batch if not visit.repeated))
        assert sorted(epochs[-1]) == list(range(100, 100 + views))
        for ranks in (1, 2, 3):
            assert all(v.view in sampler.hosted_views(q % ranks, ranks) for b in batches for q, v in enumerate(b))
    assert sorted(view for batch in sampler.single_epoch() for view in batch) == sorted(epochs[0])
    assert len(set(epochs)) > 1 or views < batch_size
    assert ViewSampler(range(100, 100 + views), batch_size, seed=3).visits(5) == sampler.visits(5)


@pytest.mark.parametrize("steps", [200, 2000, 30_000])
def test_schedules_are_fractions_of_the_run(steps):
    config = tiny_config(grow_every=0.1, grow_until=0.5, sh_until=0.6)
    rounds = [step / steps for step in range(1, steps + 1) if crosses(0.1, (step - 1) / steps, step / steps)]
    assert rounds == pytest.approx([0.1 * number for number in range(1, 10)])
    assert [target_count(config, at, 100, 600) for at in rounds[3:6]] == [500, 600, 0]
    assert [active_sh_degree(config, at) for at in (0, 0.21, 0.41, 0.6)] == [0, 1, 2, 3]


def test_batches_scale_as_in_grendel():
    one, four = (adam_step(tiny_config(), 0.5, 10**6, batch_size) for batch_size in (1, 4))
    assert (four.beta1, four.beta2, four.epsilon) == pytest.approx((0.9**4, 0.999**4, one.epsilon / 2), abs=0)
    torch.testing.assert_close(four.rates, 2 * one.rates)
    assert one.rates[: SH + 3].all()


def with_photos(trainer, monkeypatch, change):
    real = type(trainer.runtime.images).on_host
    monkeypatch.setattr(type(trainer.runtime.images), "on_host", lambda *arguments: change(real(*arguments)))


def test_what_a_mask_ignores_has_no_effect_on_gradients_or_scores(monkeypatch):
    trainer, outcomes = tiny_trainer(downscale=16, ssim_weight=0), []  # its window reaches across the mask's edge
    kept = torch.full((21, 28), 255, dtype=torch.uint8)
    kept[:, :10] = 0
    for fill in (0, 255):
        with monkeypatch.context() as patch:
            with_photos(trainer, patch, lambda photo, x=fill: Photo(photo.color.masked_fill(kept == 0, x), mask=kept))
            outcomes.append((dense_gradients(trainer, [1])[1], psnrs_of(trainer)))
    assert outcomes[0][0].any() and torch.equal(outcomes[0][0], outcomes[1][0])
    assert outcomes[0][1] == pytest.approx(outcomes[1][1])


@pytest.mark.parametrize("exposure", [False, True])
def test_transparent_pixels_are_trained_empty(monkeypatch, exposure):
    trainer = tiny_trainer(downscale=16, max_gaussians=200, exposure=exposure)
    with_photos(trainer, monkeypatch, lambda photo: Photo(0 * photo.color, 0 * photo.color[0]))
    before = psnrs_of(trainer)
    for _ in range(100):
        take_step(trainer)
    assert all(old < 15 and new > 25 for old, new in zip(before, psnrs_of(trainer), strict=True))


@pytest.mark.parametrize("sparse", [True, False])
def test_dense_adam_moves_what_is_out_of_view_too(sparse):
    trainer = tiny_trainer(downscale=16, sparse_adam=sparse)
    trainer.state.shard.moments[:] = 1
    before = trainer.state.shard.params[:, 0].clone()
    take_step(trainer)
    assert bool((trainer.state.shard.params[:, 0] != before).all()) == (not sparse)
