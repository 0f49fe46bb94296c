"""Every engine against the reference."""

import numpy as np
import pytest
import torch
from hypothesis import assume, currently_in_test_context, given, settings
from hypothesis import strategies as st

from splatapp.core.densify_stats import STATS_WIDTH
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS, SH
from splatapp.core.tensors import indices
from splatapp.render.conventions import ABSGRAD, DEPTH, SPLAT2D_WIDTH, WEIGHT
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.engine import AdamStep, Economy, Frame, LossWeights, StatsStep
from splatapp.simd.threads import using_threads
from tests.render.scenes import REFERENCE, disagreement, draw_and_differentiate, random_camera, random_params

SEEDS = st.integers(0, 2**32 - 1)


def assert_agrees(engine, rng, params, camera, sh_degree, image_bound=1e-4, gradient_bound=1e-3, **options):
    image_error, gradient_errors, left_out = disagreement(engine, rng, params, camera, sh_degree, **options)
    assert image_error <= image_bound
    assert max(gradient_errors.values()) <= gradient_bound, gradient_errors
    if currently_in_test_context():  # the reference alone decides this, so a scene that says too little is drawn anew
        assume(left_out < 0.02)
    assert left_out < 0.02


@pytest.mark.parametrize("kind", ["plain", "surrounding", "huge", "opaque", "clones"])
@settings(max_examples=12)
@given(SEEDS, st.integers(1, 120), st.integers(17, 140), st.integers(17, 70), st.integers(0, 3))
def test_random_scenes(engine, kind, seed, count, width, height, sh_degree):
    rng = np.random.default_rng(seed)
    assert_agrees(engine, rng, random_params(rng, count, 3, kind), random_camera(rng, width, height), sh_degree)


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 120))
def test_antialiased(engine, seed, count):
    rng = np.random.default_rng(seed)
    assert_agrees(engine, rng, random_params(rng, count, 1), random_camera(rng, 45, 37), 1, antialiased=True)


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 80))
def test_needles_to_their_own_bound(engine, seed, count):
    """Up to a million times longer than wide. A float32 conic holds such a shape to about 1e-3."""
    rng = np.random.default_rng(seed)
    params, camera = random_params(rng, count, 1, "needles"), random_camera(rng, 75, 49)
    assert_agrees(engine, rng, params, camera, 1, image_bound=2e-3, gradient_bound=1e-2, rounding=2e-3)


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (7, 1), (8, 32), (64, 32), (65, 33), (129, 3)])
@pytest.mark.parametrize("count", [1, 9])
def test_odd_sizes(engine, size, count):
    rng = np.random.default_rng(1)
    params = random_params(rng, count, 0)
    params[0, MEANS], params[0, LOG_SCALES], params[0, LOGIT_OPACITY] = 0.0, torch.tensor([0.0, -0.5, -1]), 1.0
    assert_agrees(engine, rng, params, random_camera(rng, *size), 0)


def test_the_gradient_of_an_opacity_that_rounds_to_nearly_one(engine):
    rng = np.random.default_rng(1)
    params = random_params(rng, 1, 0, "opaque")
    params[0, MEANS], params[0, LOGIT_OPACITY] = 0.0, 13.0
    assert_agrees(engine, rng, params, random_camera(rng, 16, 8), 0)


@pytest.mark.parametrize("cause", ["none", "behind", "aside", "transparent"])
def test_nothing_visible(engine, cause):
    rng = np.random.default_rng(2)
    camera, params = random_camera(rng, 20, 11), random_params(rng, 0 if cause == "none" else 10)
    shift = {"behind": -50 * camera.viewmat[2, :3], "aside": 500 * camera.viewmat[0, :3]}.get(cause, np.zeros(3))
    params[:, MEANS] += torch.tensor(shift)
    params[:, LOGIT_OPACITY] -= 30 * (cause == "transparent")
    ids, upstream = torch.arange(len(params), dtype=torch.int32), torch.ones(5, 11, 20)
    outcome = draw_and_differentiate(engine, params, ids, camera, 3, (0.25, 0.5, 1.0), upstream)
    assert (outcome.image == torch.tensor([0.25, 0.5, 1, 0, 0])[:, None, None]).all()
    assert not any(gradient.any() for gradient in outcome.gradients.values())


def test_a_wall_at_one_depth_is_ordered_by_id(engine):
    rng = np.random.default_rng(3)
    camera, params = random_camera(rng, 40, 30), random_params(rng, 200, 0)
    camera.viewmat[:3, :3] = np.eye(3)
    params[:, 2] = 0.0
    assert_agrees(engine, rng, params, camera, 0)


@pytest.mark.parametrize("column", [0, LOG_SCALES.start, QUATS.start, LOGIT_OPACITY])
def test_a_gaussian_that_is_not_a_number_is_not_drawn(engine, column):
    rng = np.random.default_rng(4)
    camera, params = random_camera(rng, 40, 30), random_params(rng, 20)
    params[0, column] = torch.nan
    ids, upstream = torch.arange(20, dtype=torch.int32), torch.ones(5, 30, 40)
    with_it, without = (
        draw_and_differentiate(engine, params[first:], ids[first:], camera, 3, (0, 0, 0), upstream) for first in (0, 1)
    )
    torch.testing.assert_close(with_it.image, without.image)


def test_a_batch_is_its_cameras_side_by_side(engine):
    rng = np.random.default_rng(5)
    params = random_params(rng, 5000, kind="surrounding").to(engine.device)
    cameras = [random_camera(rng, *size) for size in ((30, 20), (17, 41), (64, 64))]
    batch = engine.project(params, cameras, 2)
    singles = [engine.project(params, [camera], 2) for camera in cameras]
    assert batch.splats2d.offsets.counts == [len(single.index.ids) for single in singles]
    assert torch.equal(batch.index.ids, torch.cat([single.index.ids for single in singles]))
    torch.testing.assert_close(batch.splats2d.values, torch.cat([single.splats2d.values for single in singles]))


@settings(max_examples=15)
@given(SEEDS, st.integers(1, 90), st.integers(1, 90))
def test_loss(engine, seed, width, height):
    generator = torch.Generator().manual_seed(seed)
    photo = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=generator)
    color = photo / 255 + 0.2 * torch.randn(photo.shape, generator=generator)
    weights = LossWeights(l1=0.7, l2=3.0, ssim=0.4)
    loss, gradient = engine.loss(color.to(engine.device), photo, weights)
    wanted, wanted_gradient = REFERENCE.loss(color.double(), photo, weights)
    assert float(loss) == pytest.approx(float(wanted), rel=1e-4)
    assert (gradient.cpu() - wanted_gradient).norm() <= 1e-3 * wanted_gradient.norm()


def test_densify_stats(engine):
    sums, index = torch.zeros(4, STATS_WIDTH, device=engine.device), torch.tensor([1, 3], dtype=torch.int32)
    for weights, repeated in (([2.0, 0.03125], False), ([1.0, 0.5], False), ([4.0, 0.25], True)):
        rows = torch.zeros(2, SPLAT2D_WIDTH)
        rows[:, WEIGHT], rows[:, ABSGRAD] = torch.tensor(weights) / 4, 0.5
        rows[:, :2] = torch.tensor([0.75, -2.0])
        engine.accumulate_stats(sums, index.to(engine.device), rows.to(engine.device), StatsStep((8, 4), 4, repeated))
    assert sums.tolist() == [[0] * 6, [3, 1.5, 15, 4, 2, 3], [0] * 6, [3, 1.5, 15, 0.5, 1, 0.53125]]


@pytest.mark.parametrize("is_open", [False, True])
def test_a_shut_gate_changes_nothing(engine, is_open):
    torch.manual_seed(0)
    shapes = (5, 16), (5, 2, 16), (5, STATS_WIDTH)
    params, moments, sums = state = [torch.rand(shape).to(engine.device) for shape in shapes]
    before, gate = [x.clone() for x in state], torch.tensor(is_open, device=engine.device)
    index, gradients = torch.tensor([1, 3], dtype=torch.int32), torch.full((2, 16), 1.0 if is_open else torch.nan)
    index, gradients = index.to(engine.device), gradients.to(engine.device)
    engine.adam(params, moments, index, gradients, AdamStep(torch.ones(16), 0.9, 0.999, 1e-15, gate))
    engine.accumulate_stats(sums, index, gradients[:, :SPLAT2D_WIDTH], StatsStep((8, 4), 1, False, gate))
    assert [torch.equal(*pair) for pair in zip(state, before, strict=True)] == [not is_open] * 3


def test_economy_leaves_out_only_what_is_hidden_and_what_is_not_read(engine):
    rng = np.random.default_rng(7)
    params, camera = random_params(rng, 60, 0, "opaque").to(engine.device), random_camera(rng, 40, 30)
    projection = engine.project(params, [camera], 0)

    def backward(*economy):
        frame, saved = engine.rasterise(projection.splats2d.values, projection.index.ids, camera)
        return engine.rasterise_backward(saved, Frame(torch.ones_like(frame.color)), *economy).cpu().clone()

    full, without_absgrad, shallow = backward(), backward(Economy(absgrad=False)), backward(Economy(0.02))
    torch.testing.assert_close(without_absgrad[:, :ABSGRAD], full[:, :ABSGRAD], rtol=1e-4, atol=1e-4)
    lost, front = (full - shallow)[:, WEIGHT], int(projection.splats2d.values[:, DEPTH].argmin())
    assert lost.min() > -1e-3 and lost.sum() <= 0.02 * 40 * 30 and (lost.sum() > 1) == (engine.name == "cpu")
    torch.testing.assert_close(shallow[front], full[front], rtol=1e-4, atol=1e-4)


def _outcome(engine, count=6000):
    rng = np.random.default_rng(6)
    params, camera = random_params(rng, count, kind="clones"), random_camera(rng, 150, 100)
    params[:, LOGIT_OPACITY] -= 2
    params[:, SH:] *= 0.5
    ids = torch.tensor(rng.permutation(count), dtype=indices.index_dtype(count))
    upstream = torch.tensor(rng.normal(size=(5, 100, 150)))
    outcome = draw_and_differentiate(engine, params, ids, camera, 3, (0, 0, 0), upstream)
    photo = torch.tensor(rng.integers(256, size=(3, 100, 150), dtype=np.uint8))
    loss = engine.loss(outcome.image[:3].float().to(engine.device), photo, LossWeights(1, 1, 1))
    return [outcome.image, *outcome.gradients.values(), *loss]


def test_the_cpu_gives_the_same_bits_on_any_number_of_threads():
    results = []
    for threads in (1, 2, 7):
        with using_threads(threads):
            results.append(_outcome(CpuEngine()))
    assert all(torch.equal(one, other) for result in results for one, other in zip(results[0], result, strict=True))


def test_int64_indices_give_the_same_result(engine, monkeypatch):
    narrow = _outcome(engine, 100)
    monkeypatch.setattr(indices, "INT32_LIMIT", 10)
    rng = np.random.default_rng(0)
    projection = engine.project(random_params(rng, 100).to(engine.device), [random_camera(rng, 30, 30)] * 2, 0)
    assert (
        projection.index.ids.dtype
        == projection.index.order.dtype
        == projection.splats2d.offsets.host.dtype
        == torch.int64
    )
    tolerance = 1e-3 if (engine.name, engine.device.type) == ("gsplat", "cuda") else 0  # it adds floats atomically
    for one, other in zip(narrow, _outcome(engine, 100), strict=True):
        assert (one - other).norm() <= tolerance * one.norm()
