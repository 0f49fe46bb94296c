"""Smoothing, welding, closing and texturing."""

import io
import json
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from shutil import which

import numpy as np
import pytest
import torch
from PIL import Image

from splatapp.core.camera import unproject
from splatapp.core.errors import InputError
from splatapp.core.model import selected
from splatapp.core.progress import unreported
from splatapp.export.mesh import edits
from splatapp.export.mesh.build import build_mesh
from splatapp.export.mesh.smoothing import smoothed
from splatapp.export.mesh.topology import border_edges
from splatapp.export.mesh.welding import welded, without_pinholes
from splatapp.export.regions import Ball
from splatapp.export.texture.baking import Picture
from splatapp.export.texture.pictures import Pictures, textured
from splatapp.formats.mesh_files import Mesh, companions, write_mesh
from splatapp.render.look import with_look, without_look
from splatapp.system.open3d_loader import import_open3d
from tests.export.models import ball, layers, pixel_centres, renderer_of, ring

VIEWS = ring(6, heights=(-2.5, 0.2, 2.5), width=128, height=96)


def sheet(count, height=lambda x, y: 0 * x):
    """Over -1 to 1 in x and y."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, count)] * 2)
    first = (np.arange(count - 1)[:, None] * count + np.arange(count - 1)).reshape(-1, 1)
    triangles = np.concatenate([first + np.array([0, 1, count + 1]), first + np.array([0, count + 1, count])])
    vertices = np.column_stack([x.ravel(), y.ravel(), height(x, y).ravel()]).astype(np.float32)
    return Mesh(vertices=vertices, colors=np.zeros_like(vertices), triangles=triangles.astype(np.int32))


def test_smoothing_flattens_noise_and_keeps_a_ridge():
    roof = sheet(61, lambda x, y: -np.abs(x))
    noise = np.random.default_rng(0).normal(size=roof.vertices.shape).astype(np.float32) * 0.004
    x, _, z = smoothed(replace(roof, vertices=roof.vertices + noise), 1 / 30).vertices.T
    errors = z + np.abs(x)
    assert errors.std() < 0.5 * 0.004 * 2**0.5 and abs(errors[roof.vertices[:, 0] == 0].mean()) < 0.005


def test_a_fine_part_is_welded_into_a_coarse_one():
    border, (fine, coarse) = Ball(np.zeros(3), 0.6), (sheet(81), sheet(31))
    fine = edits.with_triangles(fine, border.holds(fine.vertices)[fine.triangles].all(1))
    coarse = edits.with_triangles(coarse, (~border.holds(coarse.vertices))[coarse.triangles].all(1))
    whole = without_pinholes(welded(fine, coarse, border, 2 / 30))
    assert np.allclose(np.abs(whole.vertices[border_edges(whole.triangles)[0]]).max(1), 1)  # only the outer border


def test_a_dome_is_closed_with_a_flat_base():
    model = ball(views=ring(8, heights=(0.3, 2.5), width=128, height=96), up=(0.0, 0.0, 1.0))
    renderer = renderer_of(selected(model, model.gaussians.means[:, 2] > 0))
    assert len(border_edges(build_mesh(renderer, memory_bytes=1e8).mesh.triangles)[0])
    for most in (None, 1000):
        solid = build_mesh(renderer, memory_bytes=1e8, close=True, max_triangles=most).mesh
        assert len(border_edges(solid.triangles)[0]) == 0 and len(solid.vertices) - len(solid.triangles) / 2 == 2
        assert np.linalg.det(solid.vertices[solid.triangles]).sum() / 6 == pytest.approx(2 / 3 * np.pi, rel=0.2)
    floor = replace(layers([0], 0.99, size=30), views=ring(8, heights=(6,)))
    with pytest.raises(InputError, match="only an object"):
        build_mesh(renderer_of(floor), memory_bytes=1e8, close=True)


def pattern(points):
    """Much finer than the mesh's triangles."""
    return 127 + 100 * np.sin(14 * points / np.linalg.norm(points, axis=-1, keepdims=True))


@pytest.fixture(scope="module")
def painted():
    mesh = build_mesh(renderer_of(ball(views=VIEWS)), memory_bytes=1e8, max_triangles=600).mesh
    mesh = replace(mesh, vertices=mesh.vertices / np.linalg.norm(mesh.vertices, axis=1, keepdims=True))
    cameras = [view.camera.resized(320, 240) for view in VIEWS]

    def picture(number):
        k = cameras[number]
        rays = unproject(k, pixel_centres(k), np.ones(320 * 240)) - k.position
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        along = -rays @ k.position
        room = along**2 - k.position @ k.position + 1
        colors = pattern(k.position + rays * (along - np.sqrt(room.clip(min=0)))[:, None]).reshape(240, 320, 3)
        usable = (room > 0).reshape(240, 320)
        if number % 2:  # a passer-by, who is masked
            colors[100:140], usable[100:140] = 0, False
        return Picture(k, colors.astype(np.uint8), usable)

    return textured(mesh, Pictures(cameras, picture), 1024, unreported)


def errors_of(corners, uvs, texture):
    """At a few places in each triangle. `uvs` run across and down."""
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 8)
    across, down = ((shares @ uvs) * len(texture)).astype(int).transpose(2, 0, 1)
    return np.abs(texture[down, across, :3] - pattern(shares @ corners))


def test_a_glb_has_the_pattern_and_passes_the_validator(painted, tmp_path):
    write_mesh(path := tmp_path / "a.glb", painted)
    content = path.read_bytes()
    length = struct.unpack_from("<I", content, 12)[0]
    document = json.loads(content[20 : 20 + length])
    view = document["bufferViews"][document["images"][0]["bufferView"]]
    texture = np.asarray(Image.open(io.BytesIO(content[28 + length + view["byteOffset"] :])))
    errors = errors_of(painted.vertices[painted.triangles], painted.uvs[painted.triangles], texture)
    assert errors.mean() < 8 and np.quantile(errors, 0.99) < 40
    assert np.einsum("vc,vc->v", painted.normals, painted.vertices).min() > 0.9
    if not (tool := which("splat-transform")):
        pytest.skip("needs gltf-validator, installed by npm beside splat-transform")
    script = "require('gltf-validator').validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[1])))"
    command = ["node", "-e", f"{script}.then(report => console.log(JSON.stringify(report.issues)))", path]
    assert json.loads(subprocess.check_output(command, cwd=Path(tool).parent))["messages"] == []


def test_open3d_reads_a_textured_obj(painted, tmp_path):
    write_mesh(tmp_path / "my scan.obj", painted)
    theirs = import_open3d().io.read_triangle_mesh(str(tmp_path / "my scan.obj"))
    corners, uvs = np.asarray(theirs.vertices)[np.asarray(theirs.triangles)], np.asarray(theirs.triangle_uvs)
    texture = np.asarray(Image.open(companions(tmp_path / "my scan.obj")[1]))
    assert len({companions(tmp_path / name) for name in ("my scan.obj", "my_scan.obj", "my+scan.obj")}) == 3
    assert (tmp_path / "my scan.obj").read_text().count("\nv ") == len(np.unique(painted.vertices, axis=0))
    assert any(not image.is_empty() for image in theirs.textures)
    assert errors_of(corners, uvs.reshape(-1, 3, 2) * (1, -1) + (0, 1), texture).mean() < 8


def test_a_look_is_undone():
    color, look = 0.7 * torch.rand(3, 9, 12), torch.tensor([0.2, 0.0, -0.1, 0.2, -0.15, -0.2, 0.05])
    assert (without_look(with_look(color, look), look) - color).abs().max() < 2e-3
