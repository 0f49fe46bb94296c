"""Every engine's look is the one that `with_look` defines, with the gradients that autograd finds."""

import pytest
import torch

from splatapp.render.look import LOOK_WIDTH, with_look


def test_the_look_and_its_gradients_match_autograd(engine):
    random = torch.manual_seed(0)
    color = (1.4 * torch.rand(3, 131, 77, generator=random) - 0.1).double().requires_grad_()
    look = (0.2 * torch.randn(LOOK_WIDTH, generator=random)).double().requires_grad_()
    photo, grad = (
        torch.randint(230, 256, color.shape, generator=random).byte(),
        torch.rand(color.shape, generator=random),
    )
    wanted = with_look(color, look, photo)
    assert 0.02 < (wanted != with_look(color, look)).double().mean() < 0.2, "some pixels are clipped"

    shown, saved = engine.look(
        *(x.detach().to(engine.device, engine.dtype) for x in (color, look)), photo.to(engine.device)
    )
    found = shown, *engine.look_backward(saved, grad.to(shown))
    for ours, exact in zip(found, (wanted, *torch.autograd.grad(wanted, (color, look), grad.double())), strict=True):
        torch.testing.assert_close(ours.cpu().double(), exact.detach(), rtol=1e-3, atol=1e-5)


def test_zeros_change_nothing_and_vignetting_keeps_the_mean_brightness():
    grey = torch.full((3, 60, 90), 0.5)
    assert torch.equal(with_look(grey, torch.zeros(LOOK_WIDTH)), grey)
    dimmed = with_look(grey, torch.tensor([0, 0, 0, 0, 0, -0.3, -0.1]))
    assert dimmed[0, 0, 0] < 0.4 < 0.52 < dimmed[0, 30, 45] and dimmed.mean() == pytest.approx(0.5, abs=0.002)
