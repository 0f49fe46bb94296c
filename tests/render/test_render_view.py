"""The public `render_view`, and what is kept for backward."""

import dataclasses

import numpy as np
import pytest
import torch

import splatapp
from splatapp.core.gaussians import from_params
from splatapp.core.tensors.jagged import Offsets
from splatapp.render.differentiable import render_params
from tests.render.scenes import random_camera, random_params


def test_the_public_names():
    assert all(getattr(splatapp, name) is not None for name in splatapp.__all__)
    calls = "export_splats load_capture load_model render_view train_scene"
    their_types = "Camera Capture Gaussians InputError Model Population Rendering SplatError Step Target Viewpoint"
    assert splatapp.__all__ == f"{their_types} __version__ {calls}".split()  # each is a promise for good


def test_float32_gradients_match_the_reference_even_if_the_image_is_edited_in_place():
    rng = np.random.default_rng(0)
    camera, params, gradients = random_camera(rng, 33, 21), random_params(rng, 30), []
    for dtype in (torch.float32, torch.float64):
        leaf = params.to(dtype, copy=True).requires_grad_()
        image = splatapp.render_view(from_params(leaf), camera, background=(1.0, 0.5, 0.0))
        assert image.color.shape == (21, 33, 3)
        (image.color.mul_(2).square().sum() + image.alpha.sum() + (image.depth * image.alpha).sum()).backward()
        gradients.append(leaf.grad.double())
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_two_renders_can_wait_for_backward_together():
    rng = np.random.default_rng(1)
    cameras, leaf = [random_camera(rng, 30, 20) for _ in range(2)], random_params(rng, 30).requires_grad_()
    apart = [torch.autograd.grad(splatapp.render_view(from_params(leaf), c).color.sum(), leaf)[0] for c in cameras]
    sum(splatapp.render_view(from_params(leaf), camera).color.sum() for camera in cameras).backward()
    torch.testing.assert_close(leaf.grad, apart[0] + apart[1])


def test_wrong_shapes_and_types_are_named():
    rng = np.random.default_rng(2)
    params = random_params(rng, 3)
    with pytest.raises(ValueError, match=r"quats has shape \(3, 3\)"):
        dataclasses.replace(from_params(params), quats=torch.zeros(3, 3))
    with pytest.raises(ValueError, match=r"no engine for torch\.float16"):
        splatapp.render_view(from_params(params.half()), random_camera(rng, 8, 8))


def test_a_scripts_default_device_does_not_take_the_offsets_off_the_host():
    with torch.device("meta"):
        assert Offsets.from_counts([1, 2], torch.device("cpu")).total == 3


def _integer_types(value, found):
    if isinstance(value, torch.Tensor | np.ndarray):
        found.add(str(value.dtype).removeprefix("torch."))
    elif dataclasses.is_dataclass(value):
        _integer_types(list(vars(value).values()), found)
    elif isinstance(value, list | tuple):
        for item in value:
            _integer_types(item, found)
    return {name for name in found if "int" in name}


def test_nothing_kept_for_backward_is_int64(engine):
    rng = np.random.default_rng(3)
    cameras, params = [random_camera(rng, 30, 20) for _ in range(3)], random_params(rng, 50).to(engine.device)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda x: x):
        projection = engine.project(params, cameras, 3)
        rows = next(iter(projection.splats2d))
        kept += [projection, engine.rasterise(rows, projection.index.ids[: len(rows)], cameras[0])[1]]
        kept.append(
            render_params(engine, params.requires_grad_(), cameras[0]).alpha.grad_fn.next_functions[0][0].stages
        )
    types = _integer_types(kept, set())
    assert "int32" in types and not types & {"int64", "uint64"}
