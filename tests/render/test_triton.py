"""What is particular to our GPU kernels: interpreted here, and run on a card where there is one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.gaussians import from_params
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.core.tensors import indices
from splatapp.render import conventions as c
from splatapp.render.checks.trial import relative_error, trial_scene
from splatapp.render.differentiable import render_view
from splatapp.render.engine import RGBA, Channel, Frame, LossWeights
from splatapp.render.scatter import RowIndex
from tests.render.scenes import REFERENCE, draw_and_differentiate, random_camera, random_params
from tests.support import named_engine

pytest.importorskip("triton", reason="Triton has wheels for Linux only")

from splatapp.render.cuda.kernels import loss, scatter
from splatapp.render.cuda.kernels.raster import binning
from splatapp.render.cuda.kernels.raster.blend import blend
from splatapp.render.cuda.kernels.raster.blend_backward import blend_backward


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.cuda)])
def fused(request):
    with named_engine(request.param) as engine:
        yield engine


def projected(engine, count=12, size=(20, 9), kind="plain"):
    """Splats, their ids and their camera."""
    rng = np.random.default_rng(0)
    params, camera = random_params(rng, count, 0, kind), random_camera(rng, *size)
    projection = REFERENCE.project(params.double(), [camera], 0)
    return projection.splats2d.values.float().to(engine.device), projection.index.ids.to(engine.device), camera


def noise(engine, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(engine.device)


@pytest.mark.cuda
def test_rendering_on_a_card_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    (params, (camera, _)), gradients = trial_scene(), []
    for device in ("cuda:0", "cuda:1"):
        leaf = params.to(device).requires_grad_()
        with torch.cuda.device(0):
            gradients += torch.autograd.grad(render_view(from_params(leaf), camera).color.sum(), leaf)
    assert torch.equal(*(gradient.cpu() for gradient in gradients))


def test_further_channels_are_blended_and_differentiated_like_colours(fused):
    splats2d, ids, camera = projected(fused)
    extras, upstream, size = noise(fused, len(ids), 3) * 1e6, noise(fused, 3, 9, 20), (20, 9)
    bins = binning.bin_splats(splats2d, ids, size, fused.tiling, None)
    blended = blend(splats2d, extras, splats2d.new_ones(3), bins, size, fused.tiling)
    grad_splats2d, grad_extras = blend_backward(blended, torch.zeros_like(upstream), None, upstream)

    recoloured = splats2d.cpu().double()
    recoloured[:, c.COLORS] = extras.cpu()
    frame, saved = REFERENCE.rasterise(recoloured, ids.cpu(), camera)
    wanted = REFERENCE.rasterise_backward(saved, Frame(upstream.cpu().double()))
    assert relative_error(blended.image[3:], frame.color) < 1e-5
    assert relative_error(grad_extras, wanted[:, c.COLORS]) < 1e-5
    assert relative_error(grad_splats2d[:, : c.RED], wanted[:, : c.RED]) < 1e-4


def test_gradients_of_any_size_keep_their_bits(fused):
    splats2d, ids, camera = projected(fused)
    saved, upstream = fused.rasterise(splats2d, ids, camera, channels=RGBA | Channel.DEPTH)[1], noise(fused, 5, 9, 20)
    plain, huge, tiny = (
        fused.rasterise_backward(saved, Frame(x[:3], x[3], x[4]))[:, : c.WEIGHT] / scale
        for scale in (1.0, 2.0**70, 2.0**-70)
        for x in [upstream * scale]
    )
    assert plain.any() and torch.equal(plain, huge) and torch.equal(plain, tiny)


@pytest.mark.parametrize("fault", ["NaN gradient", "infinite gradient", "NaN colour"])
def test_what_is_not_finite_survives_the_integer_sums(fused, fault):
    splats2d, ids, camera = projected(fused, 4, (9, 7), "opaque")
    upstream = noise(fused, 3, 7, 9)
    upstream[1, 3, 4] = {"NaN gradient": torch.nan, "infinite gradient": torch.inf}.get(fault, 0.0)
    splats2d[0, c.GREEN] = torch.nan if fault == "NaN colour" else 0.5
    saved = fused.rasterise(splats2d, ids, camera)[1]
    assert not fused.rasterise_backward(saved, Frame(upstream)).sum().isfinite()


def test_the_order_of_the_rows_changes_no_bit(fused):
    """So neither does the order in which a card's warps add."""
    (splats2d, ids, camera), results = projected(fused, 14, kind="clones"), []
    for order in (torch.arange(len(ids)), torch.arange(len(ids)).flip(0)):
        frame, saved = fused.rasterise(splats2d[order], ids[order], camera)
        results.append([frame.color, fused.rasterise_backward(saved, Frame(noise(fused, 3, 9, 20)))[order]])
    assert all(map(torch.equal, *results))


def test_wide_keys_wide_indices_and_a_sort_in_pieces_give_the_same_lists(fused, monkeypatch):
    splats2d, ids, _ = projected(fused, 30, (70, 30), "clones")
    narrow = binning.bin_splats(splats2d, ids, (70, 30), fused.tiling, None)
    monkeypatch.setattr(binning, "MOST_SHORT_KEYS", 3)
    monkeypatch.setattr(indices, "INT32_LIMIT", 20)
    wide = binning.bin_splats(splats2d, ids.long() << 33, (70, 30), fused.tiling, None)
    assert wide.starts.dtype == wide.pair_rows.dtype == torch.int64 and wide.needed > 40
    assert all(torch.equal(ours.long(), theirs) for ours, theirs in zip(narrow, wide, strict=True))


@pytest.mark.parametrize("tiles_down", [255, 256, 300])
def test_the_last_tile_of_an_image_with_about_65536_of_them(fused, tiles_down):
    size, splats2d = (257 * fused.tiling.wide, tiles_down * fused.tiling.high), torch.zeros(2, c.SPLAT2D_WIDTH)
    splats2d[:, [c.CONIC_A, c.CONIC_C, c.OPACITY, c.DEPTH, c.RADIUS_X, c.RADIUS_Y]] = 1.0
    splats2d[:, c.CENTRES] = torch.tensor([[size[0] - 3.0, size[1] - 3.0], [3.0, 3.0]])
    ids = torch.arange(2, dtype=torch.int32, device=fused.device)
    bins = binning.bin_splats(splats2d.to(fused.device), ids, size, fused.tiling, 5)
    assert bins.pair_rows[:2].tolist() == [1, 0] and bins.starts.tolist() == [0, *[1] * (257 * tiles_down - 1), 2]


def test_a_capacity_changes_no_bit_and_says_when_it_is_too_small(fused):
    rng = np.random.default_rng(1)
    params = random_params(rng, 60, 1, "surrounding").to(fused.device)
    cameras, upstream = [random_camera(rng, 17, 8) for _ in range(2)], Frame(noise(fused, 3, 8, 17))
    exact, packed = fused.project(params, cameras, 1), fused.upload(fused.pack_cameras(cameras, False))
    counts, black = exact.splats2d.offsets.counts, params.new_zeros(3)
    assert fused.project_within(params, packed, 1, 2).counts.tolist() == counts and min(counts) > 2

    padded, results = fused.project_within(params, packed, 1, max(counts) + 3), []
    for projection, capacity in ((exact, None), (padded, 77)):
        ids = projection.index.ids.split(projection.splats2d.offsets.counts)
        drawn = [
            fused.rasterise_within(*x, (17, 8), black, RGBA, capacity)
            for x in zip(projection.splats2d, ids, strict=True)
        ]
        grad_splats2d = torch.cat([fused.rasterise_backward(saved, upstream) for _, saved, _ in drawn])
        gradients = projection.index.scatter(fused.project_backward(projection, grad_splats2d))
        results.append([gradients, *(frame.color for frame, _, _ in drawn), *(needed for _, _, needed in drawn)])
    assert results[0][0].any() and all(map(torch.equal, *results))

    _, saved, needed = fused.rasterise_within(next(iter(padded.splats2d)), ids[0], (17, 8), black, RGBA, 1)
    assert needed == results[0][-2] > 1 and fused.rasterise_backward(saved, upstream).isfinite().all()


@pytest.mark.parametrize("count", [0, 5])
def test_nothing_is_drawn_of_what_is_not_a_number_or_not_there(fused, count):
    rng = np.random.default_rng(0)
    params = random_params(rng, 5)
    for row, column in enumerate((MEANS.start, LOG_SCALES.start, QUATS.start, LOGIT_OPACITY)):
        params[row, column] = torch.nan
    params[4, LOG_SCALES] = torch.inf
    ids, camera = torch.arange(count, dtype=torch.int32), random_camera(rng, 9, 7)
    outcome = draw_and_differentiate(fused, params[:count], ids, camera, 3, (0.5, 0.5, 0.5), torch.ones(5, 7, 9))
    assert (outcome.image[:3] == 0.5).all() and not any(x.any() for x in outcome.gradients.values())


def test_a_batch_with_a_blind_camera_on_int64_ids(fused, monkeypatch):
    rng = np.random.default_rng(0)
    params, cameras = random_params(rng, 30, 1), [random_camera(rng, 20, 20) for _ in range(3)]
    cameras[1].viewmat[2, 3] = -50
    monkeypatch.setattr(indices, "INT32_LIMIT", 10)
    results = []
    for engine in (fused, REFERENCE):
        projection = engine.project(params.to(engine.device, engine.dtype), cameras, 1)
        grad_rows = engine.project_backward(projection, torch.ones_like(projection.splats2d.values))
        assert projection.splats2d.offsets.counts[1] == 0 and projection.index.ids.dtype == torch.int64
        results.append([projection.index.ids, projection.splats2d.values, projection.index.sum(grad_rows)])
    assert max(map(relative_error, *results)) < 1e-4


@pytest.mark.parametrize(("height", "width", "band"), [(1, 1, 32), (4, 12, 3)])
def test_loss_of_planar_images_smaller_than_its_window(fused, height, width, band, monkeypatch):
    monkeypatch.setattr(loss, "_BAND", band)
    generator, weights = torch.Generator().manual_seed(0), LossWeights(0.7, 3.0, 0.4)
    photo = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=generator)
    color = torch.rand(photo.shape, generator=generator)
    found, wanted = fused.loss(color.to(fused.device), photo, weights), REFERENCE.loss(color.double(), photo, weights)
    assert max(map(relative_error, found, wanted)) < 1e-4


@pytest.mark.parametrize(("columns", "dtype"), [(3, torch.int32), (72, torch.int64)])
def test_the_scatter_adds_in_the_cpus_order(fused, columns, dtype, monkeypatch):
    """Bit for bit, with groups long enough to be summed in pieces."""
    monkeypatch.setattr("splatapp.render.scatter.PIECE_ROWS", 8)
    monkeypatch.setattr(indices, "INT32_LIMIT", 10 if dtype == torch.int64 else indices.INT32_LIMIT)
    ids, rows = torch.tensor(np.random.default_rng(0).zipf(1.5, 150) % 40).to(dtype), torch.randn(150, columns)
    index = replace(RowIndex.of(ids.to(fused.device), 40), summer=scatter.sum_segments)
    assert index.longest > 8 and index.order.dtype == dtype
    assert torch.equal(index.scatter(rows.to(fused.device)).cpu(), RowIndex.of(ids, 40).scatter(rows))
