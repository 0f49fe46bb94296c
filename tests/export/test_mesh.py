"""Depth maps, fusion and mesh files."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from data.still_life.scene import SCENE_SIZE, surface_distance
from splatapp.core.errors import InputError
from splatapp.core.progress import unreported
from splatapp.export.mesh import edits as mesh_edits
from splatapp.export.mesh.build import build_mesh
from splatapp.export.mesh.depth_maps import DepthMaps, render_depth_map
from splatapp.export.mesh.voxels import BLOCK_BYTES, plan_grids
from splatapp.export.regions import region_of, subject_ball
from splatapp.formats.mesh_files import write_mesh
from splatapp.runs.load import open_model
from splatapp.system.open3d_loader import import_open3d
from tests.export.models import UTM, ball, layers, looking_at, renderer_of, ring
from tests.support import train

VIEWS = ring(6, heights=(-2.5, 0.2, 2.5), width=128, height=96)


@pytest.fixture(scope="module")
def meshing():
    return build_mesh(renderer_of(ball(views=VIEWS, origin=UTM)), memory_bytes=1e8)


def test_fog_and_what_one_photo_saw_are_uncertain():
    above = looking_at((0, 0.01, 4))
    solid, fog = layers([0], 0.99), layers(np.linspace(-2, 2, 9), 0.2)
    assert render_depth_map(renderer_of(solid), above).depth[24, 32] == pytest.approx(4, abs=0.01)
    for model in (fog, replace(solid, degrees=torch.tensor([1]))):
        assert renderer_of(model).draw_surface(above)[1][24, 32] >= 0
        assert not render_depth_map(renderer_of(model), above).depth.any()


def test_a_ball_becomes_a_closed_coloured_ball(meshing):
    mesh = meshing.mesh
    assert mesh.origin == UTM and meshing.voxel == meshing.finest_voxel
    errors = np.abs(np.linalg.norm(mesh.vertices, axis=1) - 1)
    assert np.median(errors) < meshing.voxel / 2 and errors.max() < 2 * meshing.voxel
    assert np.abs(mesh.vertices.mean(0)).max() < meshing.voxel / 5
    volume = np.linalg.det(mesh.vertices[mesh.triangles]).sum() / 6  # positive if they face outwards
    assert volume == pytest.approx(4 / 3 * np.pi, rel=0.1)
    np.testing.assert_allclose(mesh.colors[mesh.vertices[:, 2] > 0.4].mean(0), [0.8, 0.2, 0.2], atol=0.02)
    np.testing.assert_allclose(mesh.colors[mesh.vertices[:, 2] < -0.4].mean(0), [0.2, 0.2, 0.8], atol=0.02)


def test_voxels_grow_to_fit_the_budget():
    model = ball(views=ring(6, width=400, height=300))
    scans = DepthMaps(renderer_of(model), 2e6)  # some are kept, and some rendered again
    (free,), (tight,) = (plan_grids(scans, subject_ball(model), None, x, unreported) for x in (1e9, 5e6))
    assert free.voxel == free.finest < tight.voxel
    assert 2.5e6 < len(tight.blocks) * BLOCK_BYTES <= 5e6 < len(free.blocks) * BLOCK_BYTES


def test_cropping_and_empty_results():
    renderer = renderer_of(ball(views=VIEWS, origin=UTM))
    upper = build_mesh(
        renderer, memory_bytes=1e8, region=region_of(renderer.model, [*np.add(UTM, (-2, -2, 0.5)), *np.add(UTM, 2)])
    ).mesh
    assert 0.5 <= upper.vertices[:, 2].min() < 0.6 and upper.vertices[:, 2].max() > 0.95
    with pytest.raises(InputError, match="inside the crop"):
        build_mesh(renderer, memory_bytes=1e8, region=region_of(renderer.model, (0, 0, 0, 1, 1, 1)))
    with pytest.raises(InputError, match="no solid surface"):
        build_mesh(renderer_of(replace(layers([0], 0.3), views=VIEWS)), memory_bytes=1e8)


def test_islands_go(meshing):
    mesh = meshing.mesh
    speck = mesh_edits.with_triangles(mesh, np.arange(len(mesh.triangles)) == 0)
    cleaned = mesh_edits.without_islands(mesh_edits.joined([speck, mesh, speck, mesh]))
    assert (len(cleaned.vertices), len(cleaned.triangles)) == (2 * len(mesh.vertices), 2 * len(mesh.triangles))


@pytest.mark.parametrize("memory_bytes", [1e9, 2e6])
def test_decimation_keeps_shape_and_colour(meshing, memory_bytes):
    mesh = mesh_edits.decimated(meshing.mesh, 500, memory_bytes)
    assert 450 < len(mesh.triangles) <= 500 and mesh.origin == UTM
    assert np.abs(np.linalg.norm(mesh.vertices, axis=1) - 1).max() < 0.12
    np.testing.assert_allclose(mesh.colors[mesh.vertices[:, 2] > 0.5].mean(0), [0.8, 0.2, 0.2], atol=0.03)


def test_upright_is_y_up(meshing):
    mesh = mesh_edits.stood_upright(meshing.mesh, ball(up=(0.0, 0.0, 1.0)))
    np.testing.assert_allclose(mesh.vertices[:, 1], meshing.mesh.vertices[:, 2], atol=1e-6)
    assert mesh.origin[1] == pytest.approx(UTM[2]) and np.linalg.det(mesh.vertices[mesh.triangles]).sum() > 0


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_open3d_reads_each_format(meshing, tmp_path, suffix):
    mesh, path = meshing.mesh, tmp_path / f"a{suffix}"
    write_mesh(path, mesh)
    theirs, content = import_open3d().io.read_triangle_mesh(str(path)), path.read_bytes()
    corners, colors = (np.asarray(x)[np.asarray(theirs.triangles)] for x in (theirs.vertices, theirs.vertex_colors))
    np.testing.assert_allclose(corners, mesh.vertices[mesh.triangles], atol=1e-6)
    if suffix == ".glb":
        colors = 1.055 * colors ** (1 / 2.4) - 0.055
        document = json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])
        assert document["asset"]["extras"]["origin"] == list(UTM)
    else:
        assert b"origin 512300.25 5403100.5 240.0\n" in content[:200]
    np.testing.assert_allclose(colors, mesh.colors[mesh.triangles], atol=3e-3)


def test_the_samples_mesh_lies_on_its_true_surface(tmp_path):
    train(tmp_path, steps=400, max_gaussians=8000, downscale=4)
    renderer = renderer_of(open_model(tmp_path, pytest.fail))
    mesh = build_mesh(renderer, memory_bytes=5e8).mesh
    assert np.median(surface_distance(mesh.vertices)) < 0.01 * SCENE_SIZE
    radii = np.linalg.norm(mesh.vertices[:, :2], axis=1)
    assert (radii < 1.2).sum() > 2000 and (radii > 2).sum() > 200  # the table, and the room round it
    thinned = build_mesh(renderer, memory_bytes=5e8, max_triangles=len(mesh.triangles) // 4).mesh
    assert len(thinned.triangles) <= len(mesh.triangles) // 4
    assert (np.linalg.norm(thinned.vertices[:, :2], axis=1) < 1.2).mean() > 0.8 * (radii < 1.2).mean()
