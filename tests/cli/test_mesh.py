import shutil

import numpy as np
import pytest
from plyfile import PlyData

from splatapp.export.mesh import own_views
from splatapp.formats.splat_files import write_splat_file
from tests.export.models import RUN, ball, ring, run_splat
from tests.support import SAMPLE, train


def test_a_mesh_is_decimated_and_stood_up(tmp_path, capfd, monkeypatch):
    model = ball(views=ring(8, width=96, height=72), up=(0.0, 0.0, 1.0))
    monkeypatch.setattr("splatapp.export.saved.opening.open_model", lambda *_: model)
    flags = "--max-triangles", 400, "--upright", "--memory", 0.1, "--device", "cpu"
    status, said, errors = run_splat(capfd, "mesh", RUN, tmp_path / "a.ply", *flags)
    ply = PlyData.read(tmp_path / "a.ply")
    assert status == 0 and f"{len(ply['face'])} triangles" in said and "Fusing" in errors
    assert 350 < len(ply["face"]) <= 400
    assert np.median(ply["vertex"]["red"][ply["vertex"]["y"] > 0.5]) > 190


@pytest.mark.parametrize(
    ("out", "flags", "cause"),
    [
        ("b.ply", ["--texture"], "holds a texture"),
        ("b.obj", ["--texture-size", 512], "Add --texture"),
        ("b.obj", ["--texture", "--capture", "."], "without a checkpoint"),
        ("b.obj", ["--crop", "5,5,5,6,6,6"], "inside the crop"),
        ("b.stl", [], ".ply, .obj, .glb"),
        ("b.obj", ["--memory", "nan"], "--memory"),
    ],
)
def test_mistakes_exit_2(tmp_path, capfd, out, flags, cause):
    write_splat_file(tmp_path / "a.ply", ball(), pytest.fail)
    status, _, errors = run_splat(capfd, "mesh", tmp_path / "a.ply", tmp_path / "new" / out, "--device", "cpu", *flags)
    assert status == 2 and cause in errors and not (tmp_path / "new").exists()


def test_a_splat_file_is_meshed_and_textured_from_views_of_its_own(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(own_views, "_SIDE", 96)
    write_splat_file(tmp_path / "a.ply", ball(), pytest.fail)
    status, said, _ = run_splat(capfd, "mesh", tmp_path / "a.ply", tmp_path / "a.obj", "--texture", "--device", "cpu")
    rows = [line.split()[1:] for line in (tmp_path / "a.obj").read_text().splitlines() if line.startswith("v ")]
    vertices = np.array(rows, float)
    assert status == 0 and "from renders, in a.texture.jpg" in said
    assert np.abs(np.linalg.norm(vertices, axis=1) - 1).max() < 0.1 and np.ptp(vertices, axis=0).min() > 1.9


def test_a_texture_comes_from_the_photos_wherever_they_are(tmp_path, capfd):
    shutil.copytree(SAMPLE, tmp_path / "here")
    train(tmp_path / "run", capture=tmp_path / "here", surfaces=True)
    (tmp_path / "here").rename(tmp_path / "there")
    command = "mesh", tmp_path / "run", tmp_path / "a.glb", "--texture", "--texture-size", 512, "--device", "cpu"
    status, said, errors = run_splat(capfd, *command)
    assert status == 0 and "from renders" in said and "--capture" in errors
    status, said, _ = run_splat(capfd, *command, "--capture", tmp_path / "there")
    assert status == 0 and "512 pixels a side, from the photos" in said
