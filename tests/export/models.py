"""Small models for the tests of formats, meshes and videos, and ways to look at them."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splatapp.cli import main
from splatapp.core.camera import Camera
from splatapp.core.gaussians import SH_DC, Gaussians
from splatapp.core.model import Model, Viewpoint, concatenated
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.render.choose import choose_engine
from splatapp.render.renderer import Renderer
from tests.support import ROOT

RUN = ROOT / "tests" / "fixtures" / "run-v1"
UTM = (512_300.25, 5_403_100.5, 240.0)


def ignore(_):
    pass


def gaussians_of(**arrays):
    return Gaussians(**{name: torch.tensor(np.array(x), dtype=torch.float32) for name, x in arrays.items()})


def random_model(count=600, sh_degree=3, size=1.0, **facts):
    rng = np.random.default_rng(count)
    sh = rng.uniform(-0.3, 0.3, (count, (sh_degree + 1) ** 2, 3))
    sh[:, 0] *= 5
    gaussians = gaussians_of(
        means=size * (rng.normal(size=(count, 3)) * [0.8, 0.5, 0.3] + [0.3, 0.2, 0.1]),
        log_scales=rng.uniform(-4, -1.5, (count, 3)) + math.log(size),
        quats=rng.normal(size=(count, 4)),
        logit_opacities=rng.normal(size=count) * 2,
        sh=sh,
    )
    return Model(gaussians=gaussians, **facts)


def round_trip(model, path, warn=pytest.fail):
    write_splat_file(path, model, warn)
    return read_splat_file(path, warn)


def looking_at(position, target=(0, 0, 0), up=(0, 0, 1), width=64, height=48):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, up) / np.linalg.norm(np.cross(forward, up))
    viewmat = np.eye(4)
    viewmat[:3, :3] = right, np.cross(forward, right), forward
    viewmat[:3, 3] = -viewmat[:3, :3] @ position
    return Camera(viewmat=viewmat, fx=width, fy=width, cx=width / 2, cy=height / 2, width=width, height=height)


def ring(count=12, radius=4.0, heights=(1.5,), **lens):
    """Views of zero from all round, with +z up."""
    angles = np.arange(count) * 2 * math.pi / count
    places = [(radius * math.cos(a), radius * math.sin(a), z) for z in heights for a in angles]
    return tuple(Viewpoint(name=f"{i}.jpg", camera=looking_at(x, **lens), held_out=False) for i, x in enumerate(places))


def ball(count=1500, **facts):
    """Discs on the unit sphere: red above the equator, and blue below it."""
    z, turn = np.linspace(-0.999, 0.999, count), np.arange(count) * math.pi * (3 - 5**0.5)
    normals = np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])
    quats = Rotation.from_euler("yz", np.column_stack([np.arccos(z), turn])).as_quat()
    gaussians = gaussians_of(
        means=normals,
        log_scales=np.tile(np.log([3 / count**0.5, 3 / count**0.5, 1e-3]), (count, 1)),
        quats=np.roll(quats, 1, axis=1),
        logit_opacities=np.full(count, 4.0),
        sh=(np.where(z[:, None, None] > 0, [0.8, 0.2, 0.2], [0.2, 0.2, 0.8]) - 0.5) / SH_DC,
    )
    return Model(gaussians=gaussians, **facts)


def renderer_of(model):
    return Renderer(model, choose_engine("cpu", pytest.fail))


def pictures(model, views=None):
    renderer = renderer_of(model)
    return torch.stack([renderer.draw(view.camera).color.clamp(0, 1) for view in views or model.views or ring(4)])


def psnr(ours, theirs):
    assert theirs.std() > 0.05, "the pictures are empty"
    return -10 * math.log10((ours - theirs).square().mean() + 1e-20)


def run_splat(capfd, *arguments):
    """The command, in this process: its exit status, output and errors."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["splat", *map(str, arguments)])
        main()
    return stop.value.code or 0, *capfd.readouterr()


def pixel_centres(camera):
    return np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=2).reshape(-1, 2) + 0.5


def layers(heights, opacity, size=0.3):
    """Level discs over zero."""
    count = len(heights)
    gaussians = gaussians_of(
        means=[(0, 0, z) for z in heights],
        log_scales=np.log([(size, size, 1e-4)] * count),
        quats=[(1, 0, 0, 0)] * count,
        logit_opacities=[np.log(opacity / (1 - opacity))] * count,
        sh=np.zeros((count, 1, 3)),
    )
    return replace(random_model(), gaussians=gaussians)


def moved(model, to, size=1.0):
    g = model.gaussians
    means = size * g.means + torch.tensor(np.array(to), dtype=torch.float32)
    return replace(model, gaussians=replace(g, means=means, log_scales=g.log_scales + math.log(size)))


def sheet(normal, side=8.0, count=50, *, with_ball=False):
    """A chequered square through zero, on which a ball of radius 0.8 may stand."""
    turn = Rotation.align_vectors([normal], [(0, 0, 1)])[0]
    cells = np.indices((count, count)).reshape(2, -1).T
    gaussians = gaussians_of(
        means=turn.apply(np.pad((cells / (count - 1) - 0.5) * side, ((0, 0), (0, 1)))),
        log_scales=np.tile(np.log([0.7 * side / count, 0.7 * side / count, 1e-3]), (count**2, 1)),
        quats=np.tile(np.roll(turn.as_quat(), 1), (count**2, 1)),
        logit_opacities=np.full(count**2, 4.0),
        sh=np.tile(((cells // 5).sum(1) % 2 - 0.5)[:, None, None], 3),
    )
    floor = Model(gaussians=gaussians)
    return concatenated([floor, moved(ball(), 0.8 * np.array(normal), 0.8)]) if with_ball else floor
