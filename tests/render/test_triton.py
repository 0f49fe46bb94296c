"""Each Triton kernel against its torch twin: interpreted here, and compiled for cards that are not."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.errors import SplatError
from splatapp.core.gaussians import from_params
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.core.tensors import indices
from splatapp.render.checks import agreement
from splatapp.render.checks.trial import relative_error, trial_scene
from splatapp.render.cuda import selfcheck
from splatapp.render.cuda.build import require_gsplat
from splatapp.render.differentiable import render_view
from splatapp.render.engine import LossWeights
from splatapp.render.scatter import RowIndex
from tests.render.gsplat_doubles import doubled_engine
from tests.render.scenes import REFERENCE, disagreement, draw_and_differentiate, random_camera, random_params

pytest.importorskip("triton", reason="Triton has wheels for Linux only")

from splatapp.render.cuda.kernels import adam, common, loss, scatter, splats
from splatapp.render.cuda.triton_engine import TritonEngine
from tests.render.triton_offline import compiled, interpreted, resources

CPU, KERNELS = torch.device("cpu"), tuple(selfcheck.KERNEL_CHECKS)


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.cuda)])
def fused(request):
    """The engine with every kernel, whether or not it passes the check."""
    if request.param == "cuda":
        require_gsplat()
        yield TritonEngine(torch.device("cuda", 0))
    else:
        with doubled_engine(TritonEngine) as engine, interpreted():
            yield engine


@pytest.fixture(scope="module")
def checked():
    """By kernel: its fault in the check that training makes at start, and the launches of that check."""
    results = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selfcheck, "TOLERANCE", 1e-5)
        for name in KERNELS:
            # As `render_view` may find them in a script.
            with doubled_engine(), interpreted() as launches, torch.autocast("cpu"), torch.inference_mode():
                results[name] = selfcheck.kernel_fault(name, CPU), launches
    return results


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_matches_its_twin(checked, name):
    fault, launches = checked[name]
    assert fault is None
    assert {launch.constants["digest"] for launch in launches} == {common.CONSTANTS_DIGEST}
    assert {launch.kernel.fn.__module__.rpartition(".")[2] for launch in launches} == {name}


@pytest.mark.cuda
@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_matches_its_twin_on_a_gpu(name):
    require_gsplat()
    assert selfcheck.kernel_fault(name, torch.device("cuda", 0)) is None


@pytest.mark.cuda
def test_rendering_on_a_card_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    (params, (camera, _)), gradients = trial_scene(), []
    for device in ("cuda:0", "cuda:1"):
        leaf = params.to(device).requires_grad_()
        with torch.cuda.device(0):
            gradients += torch.autograd.grad(render_view(from_params(leaf), camera).color.sum(), leaf)
    assert relative_error(*gradients) < 1e-4 and not any(selfcheck.kernel_faults(leaf.device).values())


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_compiles_once_and_does_not_spill(checked, name, capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    launches = checked[name][1]
    variants = {compiled(launch, capability) for launch in launches}
    assert len(variants) == len({launch.kernel for launch in launches})
    for kernel in variants:
        registers, stack_bytes = resources(kernel, tmp_path)
        assert f".target sm_{capability}" in kernel.asm["ptx"] and ".f64" not in kernel.asm["ptx"]
        assert stack_bytes == 0 and registers <= 168  # three programs fit a multiprocessor
        if name in ("project", "scatter", "adam"):
            assert "ld.global.v4" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("kind", "sh_degree", "antialiased"),
    [("plain", 0, False), ("surrounding", 1, True), ("huge", 2, False), ("clones", 3, False)],
)
def test_the_engine_agrees_with_the_reference(fused, kind, sh_degree, antialiased):
    rng = np.random.default_rng(sh_degree)
    params, camera = random_params(rng, 60, 3, kind), random_camera(rng, 33, 18)
    image_error, errors, _ = disagreement(fused, rng, params, camera, sh_degree, antialiased=antialiased)
    assert image_error <= 1e-4 and max(errors.values()) <= 1e-3, errors


def test_needles_and_a_narrow_table(fused):
    rng = np.random.default_rng(0)
    params, camera = random_params(rng, 40, 1, "needles"), random_camera(rng, 33, 18)
    image_error, errors, _ = disagreement(fused, rng, params, camera, 1, rounding=2e-3)
    assert image_error <= 2e-3 and max(errors.values()) <= 1e-2, errors


def test_doctors_check_passes_and_notices_a_wrong_stage(fused, monkeypatch):
    monkeypatch.setattr(adam, "adam_rows", lambda *_: None)
    errors = agreement.reference_errors(fused)
    assert [stage for stage in errors if errors[stage] > agreement.TOLERANCE] == ["Adam"]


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


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_ties_are_broken_as_a_stable_sort_by_id_would(fused, dtype):
    generator = torch.Generator().manual_seed(0)
    keys = torch.randint(100, (700,), generator=generator).sort().values << 32  # runs cross a program's edge
    pair_rows = torch.randint(300, (700,), generator=generator, dtype=torch.int32)
    ids = torch.randint(200, (300,), generator=generator, dtype=dtype)
    found = splats.ties_by_id(*(x.to(fused.device) for x in (keys, pair_rows, ids)))
    assert torch.equal(found.cpu(), pair_rows[(keys + ids[pair_rows]).argsort(stable=True)])


def test_the_gsplat_engine_takes_over_when_a_kernel_fails_the_check(monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler.\nPlease specify one.")

    checks = {name: selfcheck.KERNEL_CHECKS[name] for name in ("scatter", "densify_stats", "adam", "splats")}
    monkeypatch.setattr(selfcheck, "KERNEL_CHECKS", checks)
    monkeypatch.setattr(selfcheck, "kernel_faults", selfcheck.kernel_faults.__wrapped__)
    right = adam.adam_rows
    monkeypatch.setattr(adam, "adam_rows", lambda *others: right(*others[:4], replace(others[4], gate=None)))
    monkeypatch.setattr(scatter, "sum_segments", no_compiler)
    monkeypatch.setattr(splats, "ties_by_id", lambda keys, pair_rows, ids: pair_rows)
    warnings = []
    with doubled_engine(), interpreted():
        assert selfcheck.checked_engine(CPU, warnings.append).name == "gsplat"
    assert len(warnings) == 3 and not any("densify_stats" in text for text in warnings)
    assert "(scatter): Failed to find C compiler.\n" in warnings[0] and "(adam): results are off by" in warnings[1]
    assert "splats" in warnings[-1]

    monkeypatch.setattr(selfcheck, "_still_answers", lambda _: False)
    with doubled_engine(), pytest.raises(SplatError, match=r"(?s)scatter kernel crashed.*SPLATAPP_NO_TRITON=1"):
        selfcheck.checked_engine(CPU, pytest.fail)

    monkeypatch.setattr(selfcheck.importlib.util, "find_spec", lambda _: None)
    assert selfcheck.checked_engine(CPU, warnings.append).name == "gsplat" and "pip install triton" in warnings[-1]
    monkeypatch.setenv(selfcheck.NO_TRITON_VARIABLE, "1")
    assert selfcheck.checked_engine(CPU, pytest.fail).name == "gsplat"


def test_the_triton_engine_is_chosen_when_every_kernel_passes(monkeypatch):
    monkeypatch.setattr(selfcheck, "kernel_faults", lambda _: dict.fromkeys(KERNELS))
    assert selfcheck.checked_engine(CPU, pytest.fail).name == "triton"
