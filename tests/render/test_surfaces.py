"""Normals, plane depth and median depth: against known shapes, and on every engine against the reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp import render_view
from splatapp.core.camera import unproject
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.differentiable import render_params
from splatapp.render.engine import Engine
from splatapp.render.reference.engine import borderline_pixels
from splatapp.render.surfaces import depth_spread
from tests.export.models import ball, layers, looking_at, pixel_centres, random_model, renderer_of
from tests.render.scenes import PARAMETERS, REFERENCE, random_camera, random_params

FIELDS = ("normal", "plane_depth", "median_depth")


def drawn(engine, params, camera, upstream):
    params = params.to(engine.device, engine.dtype).requires_grad_()
    rendering = render_params(engine, params, camera, surfaces=True)
    image = torch.cat([getattr(rendering, name).reshape(camera.height, camera.width, -1) for name in FIELDS], 2)
    (image * upstream.to(image)).sum().backward()
    return image.detach().cpu().double(), params.grad.cpu().double()


@pytest.mark.parametrize("kind", ["plain", "surrounding", "opaque", "clones"])
def test_every_engine_matches_the_reference(engine, kind):
    rng = np.random.default_rng(5)
    params, camera = random_params(rng, 70, 1, kind), random_camera(rng, 75, 41)
    exact = REFERENCE.project(params.double(), [camera], 1)
    counted = ~borderline_pixels(exact.splats2d.values, exact.index.ids, camera, 1e-4)[..., None]
    upstream = torch.tensor(rng.normal(size=(41, 75, 5))) * counted
    (ours, grad), (wanted, grad_wanted) = (drawn(x, params.clone(), camera, upstream) for x in (engine, REFERENCE))
    assert counted.double().mean() > 0.98 and wanted[..., 4].any()
    assert ((ours - wanted).abs() / wanted.abs().clamp(min=1) * counted).max() < 1e-3
    for name in ("means", "log_scales", "quats", "logit_opacities"):
        columns = PARAMETERS[name]
        assert (grad - grad_wanted)[:, columns].norm() < 1e-3 * grad_wanted[:, columns].norm(), name


def test_an_empty_view_has_no_surface(engine):
    rng = np.random.default_rng(0)
    params = random_params(rng, 5, 0)
    params[:, PARAMETERS["logit_opacities"]] = -30
    image, grad = drawn(engine, params, random_camera(rng, 9, 7), torch.ones(7, 9, 5))
    assert not image.any() and not grad.any()


def test_a_slanted_disc_gives_its_plane():
    camera = looking_at((3, -2, 2), width=200, height=150)
    rendering = render_view(layers([0], 0.99).gaussians, camera, surfaces=True)
    solid = (rendering.alpha > 0.5).flatten().numpy()
    for depth in (rendering.median_depth, rendering.plane_depth):
        depths = depth.flatten().numpy()[solid]
        assert (
            np.ptp(depths) > 0.5 and np.abs(unproject(camera, pixel_centres(camera)[solid], depths)[:, 2]).max() < 1e-3
        )
    assert np.abs(rendering.normal.reshape(-1, 3).numpy()[solid] - camera.viewmat[:3, 2]).max() < 2e-3
    assert render_view(layers([0], 0.99).gaussians, camera).normal is None


def test_the_median_is_on_one_layer_and_the_spread_is_that_of_log_depth():
    frame, owners = renderer_of(layers([0.2, 0, -0.2], 0.4, size=9)).draw_surface(looking_at((0, 0.001, 4)))
    weights, logs = 0.4 * 0.6 ** np.arange(3), np.log([3.8, 4, 4.2])
    wanted = np.sqrt(np.cov(logs, aweights=weights, ddof=0))
    assert owners[24, 32] == 1 and float(depth_spread(frame)[24, 32]) == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("size", [(61, 47), (2, 5), (9, 1)])
def test_the_surface_loss_on_the_cpu_matches_its_definition(size):
    engine, camera = CpuEngine(), looking_at((3, -2, 1), width=61, height=47)
    camera = replace(camera, width=size[0], height=size[1], cx=size[0] / 2, cy=size[1] / 2)
    frame = renderer_of(random_model()).draw_surface(camera)[0]
    loss, grad = engine.surface_loss(frame, camera, (0.3, 0.7), 3.6)
    wanted, grad_wanted = Engine.surface_loss(engine, frame.mapped(torch.Tensor.double), camera, (0.3, 0.7), 3.6)
    assert float(loss) == pytest.approx(float(wanted), rel=1e-4) and wanted > 0
    for name, plane in grad_wanted.planes().items():
        assert (grad.planes()[name] - plane).norm() <= 1e-3 * plane.norm(), name


def test_the_surface_loss_is_least_for_a_thin_shell_whose_discs_lie_in_it():
    camera, shell = looking_at((3, -2, 1), width=96, height=72), ball()
    jitter = torch.tensor(np.random.default_rng(0).normal(size=(1500, 4)), dtype=torch.float32)

    def loss(weights, **changes):
        frame = renderer_of(replace(shell, gaussians=replace(shell.gaussians, **changes))).draw_surface(camera)[0]
        return CpuEngine().surface_loss(frame, camera, weights, 99.0)[0]

    assert loss((1, 0), means=shell.gaussians.means * (1 + 0.15 * jitter[:, :1])) > 2 * loss((1, 0))
    assert loss((0, 1), quats=shell.gaussians.quats + 0.3 * jitter) > 2 * loss((0, 1))
