"""`--isolate`: with the real segmentation model on the sample, and the parts round it with none."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from benchmarks.pinhole_copy import write_pinhole_copy
from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.config.subject import parse_subject
from splatapp.core.errors import InputError
from splatapp.core.standing import central_cluster, find_support, standing_clear
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from splatapp.runs.subject_masks import open_run_capture
from splatapp.train.isolate.choice import chosen_prompt
from splatapp.train.isolate.outlines import agreement
from splatapp.train.isolate.segmenter import Segmenter
from splatapp.train.setup import isolation
from tests.export.models import ring, run_splat
from tests.support import SAMPLE, metrics_of, splat, tiny_arguments
from tests.train.vase import vase_mask

OPTIONS = {"steps": 200, "max_gaussians": 2000, "downscale": 3, "threads": 2}
VASE = "000.png:184,130"


def command(capture, out, *flags, **options):
    return ["train", capture, *tiny_arguments(out, **OPTIONS | options)[2:], *flags]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    write_pinhole_copy(open_capture(SAMPLE), range(0, 48, 3), 448, folder := tmp_path_factory.mktemp("third"))
    return folder


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    """On two ranks, of which only the first makes or reads the masks."""
    out = tmp_path_factory.mktemp("isolated")
    done = splat(*command(capture, out, "--subject", VASE, "--ranks", 2, threads=1, steps=100))
    assert done.returncode == 0 and "the subject alone" in done.stdout, done.stderr
    return out


def test_the_masks_are_the_vases_and_the_model_is_the_vase_alone(capture, run):
    scores = []
    for view in open_capture(capture).views:
        mask = Image.open(run / "subject-masks" / f"{view.name}.png").resize((112, 84), Image.Resampling.BOX)
        scores.append(agreement(np.asarray(mask) > 127, vase_mask(view.camera.resized(112, 84))))
    assert np.mean(scores) > 0.9 and min(scores) > 0.8
    assert any((run / "subject-masks/hidden").iterdir())  # the globe comes in front of it
    gaussians = open_model(run, pytest.fail).gaussians
    x, y, z = gaussians.means[gaussians.logit_opacities > -2].numpy().T
    assert ((np.hypot(x + 0.2, y - 0.1) < 0.35) & (z > -0.1) & (z < 1.05)).mean() > 0.97
    assert (run / "report.html").read_text().count('alt="The subject in') == 12


def test_eval_scores_the_cut_out_photos(run, tmp_path, capfd):
    shutil.copytree(run, tmp_path / "run")
    status, _, errors = run_splat(capfd, "eval", tmp_path / "run", "--device", "cpu")
    assert status == 0, errors
    (scores,) = (tmp_path / "run/eval").glob("*.json")
    assert json.loads(scores.read_text())["psnr"] == pytest.approx(metrics_of(run)["psnr"], abs=0.01)


def test_edited_masks_are_used_again_and_never_lost(capture, run, tmp_path, capfd, monkeypatch):
    shutil.copytree(run, tmp_path / "run")
    folder, first = RunFolder(tmp_path / "run"), tmp_path / "run/subject-masks/000.png.png"
    Image.new("RGB", (224, 168), "white").save(first)
    monkeypatch.setattr(isolation, "make_cutouts", lambda *_: pytest.fail("they were made again"))
    assert run_splat(capfd, *command(capture, folder.path, "--subject", VASE, "--overwrite", steps=4))[0] == 0
    views = open_run_capture(folder, capture, folder.read_config()).views
    whole, cut = load_photos(views[:2], [view.camera for view in views[:2]], 1)
    assert whole.alpha is None and 0.03 < cut.alpha.float().mean() / 255 < 0.1

    monkeypatch.setattr(isolation, "make_cutouts", lambda *_: [views[1].cutout] * len(views))
    status, _, errors = run_splat(capfd, *command(capture, folder.path, "--isolate", "--overwrite", steps=4))
    assert status == 0 and "subject-masks.kept-1" in errors
    assert Image.open(folder.path / "subject-masks.kept-1/000.png.png").size == (224, 168)
    first.unlink()
    with pytest.raises(InputError, match="mask is missing"):
        open_run_capture(folder, capture, folder.read_config())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--subject", "vase"], "PHOTO:X,Y"),
        (["--subject", "000.png:5,5,2,9"], "box is empty"),
        (["--subject", "000.png:nan,3"], "PHOTO:X,Y"),
        (["--subject", "nowhere.jpg:5,5"], "no posed photo"),
        (["--subject", "000:500,5"], "448x336"),
        (["--set", "subject=000.png:5,5"], "set isolate too"),
        (["--isolate", "--set", "sky=true"], "no sky"),
        (["--isolate", "--set", "segmenter=."], "no model.safetensors"),
    ],
)
def test_mistakes_exit_2_and_leave_nothing(capture, tmp_path, capfd, flags, cause):
    status, _, errors = run_splat(capfd, *command(capture, tmp_path / "run", *flags))
    assert status == 2 and cause in errors and not (tmp_path / "run").exists()


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\[isolate\]"):
        Segmenter(None, torch.device("cpu"))


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_click_is_on_the_photo_as_its_exif_turns_it(tmp_path, orientation):
    capture, exif, marked = open_capture(SAMPLE), Image.Exif(), Image.new("L", (448, 336))
    exif[0x0112] = orientation
    marked.putpixel((100, 50), 255)
    marked.save(tmp_path / "a.png", exif=exif)
    left, top, _, _ = ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).getbbox()
    turned = replace(capture, views=(replace(capture.views[0], path=tmp_path / "a.png"),))
    found = chosen_prompt(parse_subject(f"000.jpg:{left + 0.5},{top + 0.5}"), turned)[1]
    assert np.allclose(found.points, chosen_prompt(parse_subject("000.jpg:100.5,50.5"), capture)[1].points)


def test_a_click_is_undistorted(shared):
    capture = open_capture(shared / "captures/plush-dog")
    view = capture.views[3]
    number, prompt = chosen_prompt(parse_subject(f"{view.name}:700,40"), replace(capture))
    k, (x, y) = view.camera, prompt.points[0] * (view.camera.width, view.camera.height)
    back = view.lens.project(np.array([(x - k.cx) / k.fx]), np.array([(y - k.cy) / k.fy]))
    assert number == 3 and np.allclose(np.ravel(back), (700, 40), atol=0.01)


@pytest.mark.parametrize("has_floor", [True, False])
def test_the_subject_is_parted_from_its_floor_and_its_neighbour(has_floor):
    rng, cameras, centre = np.random.default_rng(0), [view.camera for view in ring()], np.array([0, 0, 0.4])
    shell = rng.normal(size=(20_000, 3))
    shell = 0.4 * shell / np.linalg.norm(shell, axis=1, keepdims=True) + centre
    floor = np.column_stack([rng.uniform(-2, 2, (40_000, 2)), rng.normal(size=40_000) * 0.005])
    points = np.concatenate([shell, shell[:5000] / 2 + (1, 0, 0), floor[: 40_000 * has_floor]])
    support = find_support(points, centre, 1.0, cameras)
    assert (support is not None) == has_floor
    found = central_cluster(standing_clear(points, support), centre, 1.0)
    assert len(found) > 18_000 and np.allclose(np.linalg.norm(found - centre, axis=1), 0.4)
