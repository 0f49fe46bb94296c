"""Adam on every engine."""

import numpy as np
import pytest
import torch

from splatapp.core.params import LOG_SCALES, MEANS, QUATS, params_width
from splatapp.render.conventions import SPLAT2D_WIDTH, STRIDE_LIMIT, STRIDE_POWER, STRIDE_SCALE
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.engine import AdamStep
from tests.render.scenes import REFERENCE, random_camera, random_params


def stepped(engine, params, moments, index, gradients, paces=None, **options):
    params, moments, gradients = (x.to(engine.device, engine.dtype, copy=True) for x in (params, moments, gradients))
    paces = None if paces is None else paces.to(params)
    step = AdamStep(torch.full((gradients.shape[1],), 0.01), 0.7, 0.99, 1e-15, paces=paces, **options)
    engine.adam(params, moments, index.to(engine.device), gradients, step)
    return params.cpu().double(), moments.cpu().double()


def test_adam_is_torchs_on_the_given_rows_and_columns(engine):
    torch.manual_seed(0)
    params, columns = torch.randn(50, params_width(3)), params_width(1)
    index = torch.arange(3, 50, 2, dtype=torch.int32)
    wanted = params[index, :columns].clone().requires_grad_()
    optimiser = torch.optim.Adam([wanted], lr=0.01, eps=1e-15)
    ours, moments = params.clone().to(engine.device), torch.zeros(50, 2, params.shape[1], device=engine.device)
    for update in range(1, 6):
        gradients = torch.randn(len(index), columns)
        gradients[0, update], gradients[1, update] = torch.nan, torch.inf
        wanted.grad = gradients.nan_to_num(0.0, 0.0)
        optimiser.step()
        rates = torch.full((columns,), 0.01 * (1 - 0.999**update) ** 0.5 / (1 - 0.9**update))
        engine.adam(
            ours, moments, index.to(engine.device), gradients.to(engine.device), AdamStep(rates, 0.9, 0.999, 1e-15)
        )
    params[index, :columns] = wanted.detach()
    torch.testing.assert_close(ours.cpu(), params)


@pytest.mark.parametrize("own_axes", [False, True])
@pytest.mark.parametrize("sh_degree", range(4))
def test_paces_and_own_axes_are_the_references(engine, sh_degree, own_axes):
    torch.manual_seed(0)
    params, index = random_params(np.random.default_rng(0), 90), torch.arange(1, 90, 2, dtype=torch.int32)
    params[:, LOG_SCALES] = torch.rand(90, 3) * 12 - 11  # strides at both limits, and between them
    moments, paces = torch.rand(90, 2, params.shape[1]), (torch.rand(45) - 0.3).clamp(min=0)
    arguments = params, moments, index, torch.randn(45, params_width(sh_degree)), paces
    ours, wanted = (stepped(each, *arguments, own_axes=own_axes) for each in (engine, REFERENCE))
    torch.testing.assert_close(ours, wanted, rtol=1e-5, atol=1e-6)
    still = index[paces == 0]
    assert len(still) and torch.equal(ours[0][still], params[still]) and torch.equal(ours[1][still], moments[still])


def test_a_mean_takes_long_strides_along_a_long_axis(engine):
    params, gradients = torch.zeros(1, 16), torch.zeros(1, 16)
    params[0, QUATS] = torch.tensor([3.0, 0, 0, 3])  # its x axis is the world's y axis
    params[0, LOG_SCALES] = (STRIDE_SCALE * torch.tensor([4, 1, 1e-6])).log()
    gradients[0, MEANS] = torch.tensor([5.0, -1, 0.1])
    arguments = params, torch.zeros(1, 2, 16), torch.zeros(1, dtype=torch.int32), gradients, torch.tensor([0.5])
    moved = stepped(engine, *arguments, own_axes=True)[0][0, MEANS]
    first_step = 0.5 * 0.01 * 0.3 / 0.01**0.5
    assert (moved / first_step).tolist() == pytest.approx([-1, 4**STRIDE_POWER, -1 / STRIDE_LIMIT], rel=1e-4)


@pytest.mark.parametrize("sh_degree", range(4))
def test_the_cpus_fused_step_has_the_bits_of_its_two_halves(sh_degree):
    torch.manual_seed(0)
    engine, rng = CpuEngine(), np.random.default_rng(0)
    start, camera = random_params(rng, 3000), random_camera(rng, 60, 40)
    (fused, halves), moments = (start.clone(), start.clone()), torch.rand(3000, 2, start.shape[1]).repeat(2, 1, 1, 1)
    projection = engine.project(fused, [camera], sh_degree)
    index = projection.index.ids
    grad_splats2d, paces = torch.randn(len(index), SPLAT2D_WIDTH), (torch.rand(len(index)) - 0.3).clamp(min=0)
    step = AdamStep(torch.full((params_width(sh_degree),), 0.01), 0.7, 0.99, 1e-15, paces=paces, own_axes=True)
    engine.adam(halves, moments[1], index, engine.project_backward(projection, grad_splats2d), step)
    engine.descend(projection, grad_splats2d, moments[0], step)
    assert torch.equal(fused, halves) and torch.equal(*moments) and not torch.equal(fused, start)
