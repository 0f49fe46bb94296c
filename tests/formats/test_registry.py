"""A splat or mesh format needs one module and one line in the registry."""

import json
import subprocess
import sys

import numpy as np
import pytest

from splatapp.core.errors import InputError
from splatapp.export.splats import export_splats
from splatapp.formats.mesh_files import Mesh, write_mesh
from splatapp.formats.registry import MESH_FORMATS, SPLAT_FORMATS, splat_formats
from splatapp.formats.splat_files import read_splat_file, splat_file_bytes
from splatapp.runs.load import open_model
from tests.export.models import RUN, ignore, random_model, run_splat
from tests.support import ROOT

TOY_SPLATS = {".toy": "tests.formats.toy_formats:TOY", "levels.json": "tests.formats.toy_formats:TOY_LEVELS"}
TOY_MESHES = {".tri": "tests.formats.toy_formats:encode_mesh"}


@pytest.fixture
def toys(monkeypatch):
    for registry, entries in ((SPLAT_FORMATS, TOY_SPLATS), (MESH_FORMATS, TOY_MESHES)):
        for suffix, entry in entries.items():
            monkeypatch.setitem(registry, suffix, entry)


def test_a_registered_format_is_exported_inspected_and_read(toys, tmp_path, capfd):
    out, model = tmp_path / "a.toy", open_model(RUN, ignore)
    assert run_splat(capfd, "export", RUN, out)[0] == 0
    assert out.read_bytes() == b"TOY!" + model.gaussians.means.numpy().tobytes()
    assert out.read_bytes() == splat_file_bytes(model, ".toy", pytest.fail)
    report = json.loads(run_splat(capfd, "inspect", out, "--json")[1])
    assert (report["format"], report["gaussians"]) == ("Toy", len(model.gaussians))
    misnamed = out.rename(tmp_path / "a.splat")
    assert read_splat_file(misnamed, pytest.fail).gaussians.means.equal(model.gaussians.means)


def test_a_format_may_be_several_files(toys, tmp_path):
    assert export_splats(random_model(), tmp_path / "levels.json", max_gaussians=7, warn=ignore) == 7
    assert len(read_splat_file(tmp_path / "level-0.toy", pytest.fail).gaussians) == 7
    with pytest.raises(InputError, match="Toy levels is written but not read"):
        read_splat_file(tmp_path / "levels.json", pytest.fail)


def test_a_registered_mesh_format_is_written(toys, tmp_path):
    mesh = Mesh(vertices=np.eye(3), colors=np.eye(3), triangles=np.array([[0, 1, 2]]))
    write_mesh(tmp_path / "a.tri", mesh)
    assert (tmp_path / "a.tri").read_bytes() == b"1 triangles"


def test_errors_list_the_registered_formats(toys, tmp_path, capfd):
    assert ".toy, levels.json." in run_splat(capfd, "export", RUN, tmp_path / "a.other")[2]
    assert ".tri." in run_splat(capfd, "mesh", RUN, tmp_path / "a.other")[2]
    (tmp_path / "a.toy").write_text("something else")
    with pytest.raises(InputError, match=r"its content is not PLY, .* or Toy\."):
        read_splat_file(tmp_path / "a.toy", pytest.fail)


def test_help_and_downloads_follow_the_registry_and_help_needs_no_torch():
    code = f"""
import sys
from splatapp.formats import registry
registry.SPLAT_FORMATS.update({TOY_SPLATS})
registry.MESH_FORMATS.update({TOY_MESHES})
from splatapp.cli import app
for command in ("export", "mesh"):
    app([command, "--help"], standalone_mode=False)
assert "torch" not in sys.modules
from splatapp.formats.splat_files import SUFFIXES
print("downloads end with", SUFFIXES[-1])
"""
    said = " ".join(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())
    assert ".toy, levels.json, .html" in said and " or .tri." in said and said.endswith("downloads end with .toy")


def test_every_format_can_be_written_and_is_documented():
    page = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
    for suffix, splat_format in splat_formats().items():
        assert splat_format.encode or splat_format.write
        assert f"| `{suffix}` |" in page and suffix in export_splats.__doc__
    assert all(f"`{suffix}`" in page.partition("## Meshes")[2] for suffix in MESH_FORMATS)
