"""edits.json, and how each output honours it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import splatapp
from splatapp.core.errors import InputError
from splatapp.core.model import concatenated
from splatapp.export.saved.erasing import erased, reaching_nearest
from splatapp.export.saved.selector import Selector
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.runs.edits import CropShape, Edits, EditsFile, Erasure
from tests.export.models import RUN, UTM, ball, looking_at, moved, run_splat, sheet
from tests.support import BRIEF, SAMPLE, train

TURNED = {"up": (0, 0, 1), "ahead": (1, 0, 0)}  # so right is -y
CAMERA = looking_at((0, 0.01, 6), width=400, height=400)


def stroke(points, **more):
    lens = np.array([[CAMERA.fx, 0, CAMERA.cx], [0, CAMERA.fy, CAMERA.cy], [0, 0, 1]])
    return Erasure(projection=(lens @ CAMERA.viewmat[:3]).tolist(), points=points, **more)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RUN, tmp_path / "run")


@pytest.mark.parametrize(("shape", "share"), [("box", 1), ("cylinder", np.pi / 4), ("sphere", np.pi / 6)])
def test_each_shape_holds_its_volume_along_its_own_axes(shape, share):
    points = np.random.default_rng(0).uniform(-2, 2, (200_000, 3))
    inside = CropShape(shape=shape, centre=UTM, size=(4, 2, 1), **TURNED).holds(points + UTM)
    assert 64 * inside.mean() == pytest.approx(8 * share, rel=0.02)
    np.testing.assert_allclose(np.abs(points[inside]).max(0), (1, 2, 0.5), rtol=0.05)


def test_a_lasso_and_a_brush_take_what_is_under_them_and_in_front_of_the_camera():
    points = np.array([(0, 0, 0), (0.5, 0, 0), (2, 0, 0), (0, 0, 9)])
    square = [(150, 150), (250, 150), (250, 250), (150, 250)]
    assert erased(stroke(square), points).tolist() == [True, True, False, False]
    assert erased(stroke(square, outside=True), points).tolist() == [False, False, True, True]
    assert erased(stroke([(200, 100), (200, 300)], radius=10), points).tolist() == [True, False, False, False]


def test_erasing_the_nearest_takes_a_whole_floater_and_spares_the_floor():
    model = concatenated([sheet((0, 0, 1)), moved(ball(200), (0, 0, 2), 0.2)])
    erasure = reaching_nearest(stroke([(200, 200)], radius=40), model, np.ones(2700, bool))
    assert np.flatnonzero(erased(erasure, model.gaussians.means.numpy())).tolist() == list(range(2500, 2700))


def test_a_selector_that_remembers_agrees_with_a_new_one():
    model, first, second = sheet((0, 0, 1)), stroke([(200, 200)], radius=40), stroke([(90, 90)], radius=30)
    selector, crop = Selector(model), CropShape(centre=(0, 0, 0), size=(4, 5, 1), **TURNED)
    for edits in (Edits(erasures=[first, second], crop=crop), Edits(erasures=[second]), Edits(), Edits(crop=crop)):
        assert torch.equal(selector.kept(edits), Selector(model).kept(edits))


def test_a_crop_drops_the_sky_unless_told_to_keep_it():
    model = replace(ball(), sky=torch.arange(1500) < 100)
    crop = {"centre": (0, 0, 1), "size": (1, 1, 1), **TURNED}
    kept = [Selector(model).kept(Edits(crop=crop | {"keep_sky": keep}))[:100] for keep in (False, True)]
    assert not kept[0].any() and kept[1].all()


def test_python_and_export_honour_the_edits_say_so_and_can_go_without(run, tmp_path, capfd):
    whole = splatapp.load_model(run)
    least = float(whole.gaussians.logit_opacities.sigmoid().median())
    count = int((whole.gaussians.logit_opacities.sigmoid() >= least).sum())
    EditsFile.of(run).write(Edits(min_opacity=least))
    with pytest.warns(UserWarning, match="edits=False"):
        assert len(splatapp.load_model(run).gaussians) == count < len(whole.gaussians)
    assert len(splatapp.load_model(run, edits=False).gaussians) == len(whole.gaussians)
    for flags, expected in (([], count), (["--no-edits"], len(whole.gaussians))):
        said = run_splat(capfd, "export", run, tmp_path / "a.ply", *flags)[1]
        assert ("Using the edits" in said) == (not flags)
        assert len(read_splat_file(tmp_path / "a.ply", pytest.fail).gaussians) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_reads_the_same(run, encoding):
    EditsFile.of(run).write(edits := Edits(min_views=2, erasures=[stroke([(1, 2)], radius=3)]))
    (run / "edits.json").write_text((run / "edits.json").read_text(), encoding, newline="\r\n")
    assert EditsFile.of(run).read() == edits


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not whole JSON"),
        ("[]", "its content"),
        ('{"version": 2}', "newer than this splatapp"),
        ('{"min_opacity": NaN}', "min_opacity"),
        ('{"min_opacty": 0.3}', "min_opacty"),
        ('{"min_views": 1000}', "leave nothing"),
        (json.dumps({"alignment": {"up": [0, 0, 1], "ahead": [0, 0, 2], "zero": [0, 0, 0]}}), "cannot be along"),
    ],
)
def test_bad_edits_are_refused_by_name(run, text, cause):
    (run / "edits.json").write_text(text)
    with pytest.raises(InputError, match=rf"edits\.json: .*{cause}"):
        splatapp.load_model(run)


def test_edits_are_not_applied_to_another_file_of_the_same_name(tmp_path):
    write_splat_file(path := tmp_path / "a.ply", ball(), pytest.fail)
    EditsFile.of(path).write(Edits(min_opacity=0.1))
    write_splat_file(path, ball(200), pytest.fail)
    with pytest.raises(InputError, match="of another file"):
        splatapp.load_model(path)


def test_training_again_keeps_the_edits_unless_the_capture_is_another(tmp_path):
    train(run := tmp_path / "run", **BRIEF)
    EditsFile.of(run).write(Edits(min_views=2))
    train(run, overwrite=True, **BRIEF)
    assert EditsFile.of(run).read() == Edits(min_views=2)
    (shutil.copytree(SAMPLE, tmp_path / "other") / "images" / "005.jpg").unlink()
    train(run, overwrite=True, capture=tmp_path / "other", **BRIEF)
    assert EditsFile.of(run).read() == Edits()
    assert ['"min_views": 2' in path.read_text() for path in run.glob("edits*")] == [True]
