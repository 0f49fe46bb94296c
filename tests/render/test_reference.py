"""The reference against finite differences, gsplat's own torch code, and values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl
from skimage.metrics import structural_similarity

from splatapp import Camera, Gaussians, render_view
from splatapp.core.gaussians import SH_DC, from_params
from splatapp.render.differentiable import render_params
from splatapp.render.reference.ops import ssim
from tests.render.scenes import REFERENCE, random_camera, random_params

FRONTAL = Camera(viewmat=np.eye(4), fx=10.0, fy=10.0, cx=4.5, cy=2.5, width=9, height=7)


def on_axis(depths, opacities, colors):
    count = len(depths)
    return Gaussians(
        means=torch.tensor([[0.0, 0.0, depth] for depth in depths]).double(),
        log_scales=torch.full((count, 3), math.log(0.2)).double(),
        quats=torch.tensor([[1.0, 0, 0, 0]] * count).double(),
        logit_opacities=torch.tensor(opacities, dtype=torch.float64).logit(),
        sh=(torch.tensor(colors).double()[:, None] - 0.5) / SH_DC,
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_gradcheck(seed):
    rng = np.random.default_rng(seed)
    camera, params = random_camera(rng, 7, 5), random_params(rng, 3).double()
    params[:, 3:6] += 2
    params[0, :3] = torch.tensor(3.5 * camera.viewmat[0, :3])  # beyond where the Jacobian follows it
    params[0, 3:6] = torch.tensor([0.3, 0.0, 0.5])

    def draw(params):
        image = render_view(from_params(params), camera, background=(0.2, 0.4, 0.6))
        return torch.cat([image.color.flatten(), image.alpha.flatten(), image.depth.flatten()])

    weights = torch.tensor(rng.normal(size=(6, 7 * 5 * 5)))
    assert torch.autograd.gradcheck(lambda params: weights @ draw(params), params.requires_grad_())
    assert torch.autograd.grad(draw(params).sum(), params)[0][:, :11].all()


def test_projection_is_gsplats():
    rng = np.random.default_rng(2)
    camera, params = random_camera(rng, 90, 50), random_params(rng, 500, kind="surrounding").double()
    params = params[REFERENCE.visible(params, camera)]
    gaussians = from_params(params)
    covars, _ = _torch_impl._quat_scale_to_covar_preci(gaussians.quats, gaussians.log_scales.exp())
    matrices = torch.tensor(camera.viewmat[None]), torch.tensor(camera.intrinsics[None])
    _, centres, depths, conics, _ = _torch_impl._fully_fused_projection(gaussians.means, covars, *matrices, 90, 50)
    assert len(params) > 30
    for ours, theirs in zip(REFERENCE.geometry(from_params(params), camera), (centres, conics, depths), strict=False):
        torch.testing.assert_close(ours, theirs[0])


@pytest.mark.parametrize("degree", range(4))
def test_harmonics_are_gsplats(degree):
    directions, sh = torch.randn(50, 3).double(), torch.randn(50, (degree + 1) ** 2, 3).double()
    wanted = _torch_impl._spherical_harmonics(degree, directions, sh)
    torch.testing.assert_close(REFERENCE.harmonics(directions, sh, degree), wanted)


def test_pixel_centres_are_at_one_half():
    alpha = render_view(on_axis([2.0], [0.5], [[1.0, 1, 1]]), FRONTAL).alpha
    assert float(alpha[2, 4]) == pytest.approx(0.5)
    assert [float(alpha[2, 3]), float(alpha[2, 5]), float(alpha[3, 4])] == pytest.approx(
        [0.5 * math.exp(-0.5 / 1.3)] * 3
    )


def test_compositing_is_front_to_back_and_ends_before_the_splat_that_would_saturate():
    gaussians = on_axis([3.0, 1.0, 2.0], [0.99, 0.5, 0.99999], [[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])
    image = render_view(gaussians, FRONTAL)
    assert image.color[2, 4].tolist() == pytest.approx([0.5, 0.5 * 0.999, 0], abs=1e-12)
    assert float(image.depth[2, 4]) == pytest.approx((0.5 + 2 * 0.4995) / 0.9995)


def test_a_crops_render_is_the_crop_of_the_render(engine):
    rng = np.random.default_rng(3)
    camera, params = random_camera(rng, 100, 80), random_params(rng, 40).to(engine.device)
    params[:, 3:6] = -4.0  # small, since the Jacobian's limits move with the image's edges
    crop = replace(camera, cx=camera.cx - 30, cy=camera.cy - 10, width=50, height=60)
    whole, part = (render_params(engine, params, view).color for view in (camera, crop))
    assert part.max() > 0.1
    torch.testing.assert_close(part, whole[10:70, 30:80], atol=1e-4, rtol=0)


def test_ssim_is_scikit_images_with_zeros_outside():
    image = torch.rand(3, 30, 41).double()
    target = (image + 0.1 * torch.randn_like(image)).clamp(0, 1)
    padded = [np.pad(x.numpy(), ((0, 0), (5, 5), (5, 5))) for x in (image, target)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    assert float(ssim(image, target)) == pytest.approx(structural_similarity(*padded, **options), abs=1e-9)
