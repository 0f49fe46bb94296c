import numpy as np
import pytest
from plyfile import PlyData

from splatapp.formats.splat_files import write_splat_file
from splatapp.runs import load
from tests.export.models import RUN, ball, ring, run_splat


def test_a_mesh_is_decimated_and_stood_up(tmp_path, capfd, monkeypatch):
    model = ball(views=ring(8, width=96, height=72), up=(0.0, 0.0, 1.0))
    monkeypatch.setattr(load, "open_model", lambda *_: model)
    flags = "--max-triangles", 400, "--upright", "--memory", 0.1, "--device", "cpu"
    status, said, errors = run_splat(capfd, "mesh", RUN, tmp_path / "a.ply", *flags)
    ply = PlyData.read(tmp_path / "a.ply")
    assert status == 0 and f"{len(ply['face'])} triangles" in said and "Fusing" in errors
    assert 350 < len(ply["face"]) <= 400
    assert np.median(ply["vertex"]["red"][ply["vertex"]["y"] > 0.5]) > 190


@pytest.mark.parametrize(
    ("out", "flags", "cause"),
    [
        ("b.obj", [], "Give the run's folder"),
        ("b.stl", [], ".ply, .obj, .glb"),
        ("b.obj", ["--memory", "nan"], "--memory"),
    ],
)
def test_mistakes_exit_2(tmp_path, capfd, out, flags, cause):
    write_splat_file(tmp_path / "a.ply", ball(), pytest.fail)
    status, _, errors = run_splat(capfd, "mesh", tmp_path / "a.ply", tmp_path / "new" / out, "--device", "cpu", *flags)
    assert status == 2 and cause in errors and not (tmp_path / "new").exists()
