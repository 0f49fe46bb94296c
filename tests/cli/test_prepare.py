"""Real structure from motion, on a few small photos of the sample."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from data.still_life.scene import SCENE_SIZE
from splatapp.capture.capture import open_capture
from splatapp.capture.sfm import mapping, staging
from splatapp.capture.sfm import prepare as sfm_prepare
from splatapp.capture.sfm.child import ColmapError, run_stage
from splatapp.capture.source import find_footage
from splatapp.cli import app
from splatapp.config.options import Config
from splatapp.core.camera import locate
from splatapp.core.errors import InputError
from tests.capture.builders import noise
from tests.capture.dialects import files_in, tagged, write_video
from tests.support import SAMPLE, metrics_of, train

COUNT = 9


def prepare(*arguments):
    return CliRunner().invoke(app, ["prepare", *map(str, arguments), "--threads", "1"], catch_exceptions=False)


def sample_photo(number, size=(448, 336)):
    with Image.open(SAMPLE / "images" / f"{number:03}.jpg") as image:
        return image.resize(size, Image.Resampling.LANCZOS)


def camera_errors(capture):
    """The distances to the true cameras, after the best similarity."""
    found, true = (np.array([v.camera.position for v in c.views[:COUNT]]) for c in (capture, open_capture(SAMPLE)))
    found, true = found - found.mean(0), true - true.mean(0)
    found = Rotation.align_vectors(true, found)[0].apply(found)
    return np.linalg.norm(found * (found * true).sum() / (found * found).sum() - true, axis=1)


@pytest.fixture
def stages(monkeypatch, tmp_path):
    """The stages of COLMAP that are run."""
    run = []
    monkeypatch.setenv("SPLATAPP_CACHE", str(tmp_path / "cache"))
    for module in (sfm_prepare, mapping):
        monkeypatch.setattr(module, "run_stage", lambda stage, *rest: run.append(stage) or run_stage(stage, *rest))
    return run


def test_untidy_photos_become_a_capture_even_after_an_interruption(tmp_path, stages, monkeypatch):
    photos, out = tmp_path / "my photos", tmp_path / "out"
    (photos / "masks").mkdir(parents=True)
    for number in range(COUNT):
        image, suffix = sample_photo(number), ("jpg", "png", "tif", "webp")[number % 4]
        stored, options = (image.rotate(90, expand=True), {"exif": tagged(6)}) if number == 4 else (image, {})
        stored.save(
            photos / f"été {number}.{suffix}",
            quality=95,
            **options,
            **({"compression": "jpeg"} if suffix == "tif" else {}),
        )
    Image.fromarray(noise(448, 336)).save(photos / "été 9 elsewhere.jpg")
    Image.fromarray(np.indices((84, 112))[1] > 20).save(photos / "masks" / "été 1.png")
    before = files_in(photos)
    monkeypatch.setattr(staging, "_WORKING_SIDE", 240)

    def interrupt(label, done, total):
        if label == "Matching photos" and total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sfm_prepare.prepare_capture(photos, find_footage(photos, Config()), out, Config(threads=1), interrupt)
    assert not [child for child in psutil.Process().children() if "matches" in child.cmdline()]
    with pytest.raises(InputError, match="did not finish"):
        open_capture(out)

    result = prepare(photos, out)
    assert stages == ["features", "matches", "matches", "global"] and files_in(photos) == before
    assert "9 of 10 photos registered" in result.stdout and "1 of 9 photos have a mask" in result.stdout
    assert "été 9 elsewhere.jpg (it could not be matched" in result.stderr
    capture = open_capture(out)
    assert camera_errors(capture).max() < 0.01 * SCENE_SIZE
    assert capture.views[0].camera.fx == pytest.approx(485, rel=0.05)
    assert locate(capture.views[4].camera, capture.points)[2].mean() > 0.8 and capture.colors.std() > 20

    assert prepare(photos, out).stdout == result.stdout and len(stages) == 4
    with pytest.raises(InputError, match="prepared with other options"):
        prepare(photos, out, "--matching", "sequential")


def test_a_video_is_prepared_once_for_two_runs_and_the_cache_can_move(tmp_path, stages, monkeypatch):
    video = write_video(tmp_path / "walk.mov", [np.rot90(sample_photo(n, (224, 168))) for n in range(COUNT)], -90)
    with pytest.raises(InputError, match="no poses yet"):
        open_capture(video, prepare=False)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: open_capture(video, Config(threads=1)), range(2))
    assert first.fingerprint == second.fingerprint and first.root == video and first.views[0].camera.width == 224
    assert camera_errors(first).max() < 0.01 * SCENE_SIZE

    monkeypatch.setenv("SPLATAPP_CACHE", str(shutil.move(tmp_path / "cache", tmp_path / "moved")))
    train(tmp_path / "run", capture=video.rename(tmp_path / "renamed.mov"), downscale=4, steps=60)
    assert stages == ["features", "matches", "global"]
    metrics = metrics_of(tmp_path / "run")
    assert metrics["capture_fingerprint"] == first.fingerprint and metrics["psnr"] > 17


def test_photos_that_do_not_overlap_end_in_advice(tmp_path, stages):
    (tmp_path / "photos").mkdir()
    for seed, image in enumerate([noise(64, 48), noise(64, 48, 1), np.zeros((48, 64, 3), np.uint8)]):
        Image.fromarray(image).save(tmp_path / "photos" / f"{seed}.png")
    with pytest.raises(InputError, match=r"only 0 of 3 photos could be posed\.\nWalk around.*--matching exhaustive"):
        prepare(tmp_path / "photos", tmp_path / "out", "--matching", "sequential")
    assert stages == ["features", "matches", "global", "incremental", "lenses", "again-global", "again-incremental"]
    assert not (tmp_path / "out" / "sparse").exists()


def test_too_few_photos_names_the_pictures_that_did_not_count(tmp_path):
    for name in ("a.png", "a copy.png", "b.png"):
        Image.fromarray(noise(64, 48, ord(name[0]))).save(tmp_path / name)
    with pytest.raises(InputError, match=r"only a.png, b.png here.*\nNot trained on: a copy.png \(a second copy"):
        find_footage(tmp_path, Config())


def test_a_crash_of_colmap_is_explained(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps({}))
    with pytest.raises(ColmapError, match=r"matching failed: .*colmap\.log"):
        run_stage("matches", tmp_path, 1, "Matching", lambda *_: None)


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("photos/out", [], "inside the input"),
        ("", [], "holds the input"),
        ("other", [], "not empty, and not a prepared capture"),
        ("out", ["--matching", "fast"], "matching is 'fast'"),
        ("out", ["--frames", "1"], "frames is 1"),
    ],
)
def test_a_wrong_command_changes_nothing(tmp_path, out, options, cause):
    (tmp_path / "photos").mkdir()
    (tmp_path / "other" / "images").mkdir(parents=True)
    for number in range(3):
        Image.fromarray(noise(16, 16, number)).save(tmp_path / "photos" / f"{number}.png")
    before = files_in(tmp_path)
    with pytest.raises(InputError, match=cause):
        prepare(tmp_path / "photos", tmp_path / out, *options)
    assert files_in(tmp_path) == before
