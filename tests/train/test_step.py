import math
from types import SimpleNamespace

import pytest
import torch

from splatapp.core.photo import Photo
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.render.conventions import RADII, SPLAT2D_WIDTH, WEIGHT
from splatapp.render.engine import Projection
from splatapp.render.scatter import RowIndex
from splatapp.train.benchmark.timing import take_step
from splatapp.train.step.batch import Batch
from splatapp.train.step.paces import paces
from splatapp.train.step.sampler import Visit
from tests.support import gradients_of, psnrs_of, tiny_trainer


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


@pytest.mark.parametrize(
    ("radii", "weights", "wanted"),
    [
        ([[4, 4]], [1], 1),
        ([[40, 20]], [1], 0.5),
        ([[4, 4]], [0.04], 0),
        ([[4, 4], [4, 4]], [0.03, 0.03], 1),
        ([[60, 20], [20, 20]], [1, 1], 0.5),
    ],
)
def test_a_gaussian_that_covers_much_of_its_pictures_learns_slowly(radii, weights, wanted):
    views = len(radii)
    splats2d, gradients = torch.zeros(2, views, SPLAT2D_WIDTH)
    splats2d[:, RADII], gradients[:, WEIGHT] = torch.tensor(radii), torch.tensor(weights)
    offsets = Offsets.from_counts([1] * views, torch.device("cpu"))
    projection = Projection(Jagged(splats2d, offsets), RowIndex.of(torch.zeros(views, dtype=torch.int32), 1), None)
    batch = Batch([Visit(0, False)] * views, [], [SimpleNamespace(width=100, height=50)] * views, 1, 0, 0.0, 0)
    assert paces(projection, gradients, batch).tolist() == pytest.approx([wanted])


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
