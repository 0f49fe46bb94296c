"""Commands other than training keep the user's files too, and none writes its folder into a capture."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from splatapp.capture.sfm import prepare
from splatapp.export.video import write_frame_folder
from tests.experiments.commands import command
from tests.support import BRIEF, SAMPLE, TINY, contents, put, tiny_arguments, train

OPTIONS = TINY | BRIEF | {"device": "cpu", "antialiased": True}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return shutil.copytree(SAMPLE, tmp_path_factory.mktemp("captures") / "garden")


@pytest.fixture(scope="module")
def run(capture):
    train(capture.parent / "run", capture=capture, **OPTIONS)
    return capture.parent / "run"


@pytest.fixture(scope="module")
def grid(capture):
    file = capture.parent / "grid.yaml"
    file.write_text(json.dumps(OPTIONS | {"capture": str(capture), "sweep": {"seed": [0]}}))
    return file


def assert_refused(folder, message, *arguments):
    before = contents(folder)
    status, _, err = command(*arguments)
    assert (status, message in err, contents(folder) == before) == (2, True, True), err


def test_out_may_not_be_in_the_capture(capture, run, grid):
    for out in (capture, capture / "images" / "run"):
        for arguments in (["train", capture, "--overwrite"], ["sweep", grid], ["eval", run]):
            assert_refused(capture, "inside the capture", *arguments, "--out", out)


def test_from_inside_a_capture_the_default_run_goes_beside_it(capture, monkeypatch):
    monkeypatch.chdir(capture)
    assert command("train", ".", *tiny_arguments(None, **BRIEF)[4:]).status == 0
    assert contents(capture) == contents(SAMPLE) and (capture.parent / "runs" / "garden" / "splats.ply").is_file()


def test_a_run_that_is_in_its_capture_already_goes_on(capture, run, tmp_path):
    moved = shutil.copytree(capture, tmp_path / "garden")
    inside = shutil.copytree(run, moved / "run")
    (inside / "metrics.json").unlink()
    assert command("train", "--resume", inside, "--capture", moved).status == command("eval", inside).status == 0


@pytest.mark.parametrize("name", ["scores.json", "000.jpg.render.png"])
def test_eval_replaces_only_its_own_files(run, tmp_path, name):
    put(tmp_path, {name: b"{}", "mine.photo.png": b"mine"})
    assert_refused(tmp_path, f"would replace {name}", "eval", run, "--out", tmp_path)
    (tmp_path / name).unlink()
    for holdout in (16, 24):
        assert command("eval", run, "--out", tmp_path, "--holdout", holdout).status == 0
    assert sorted(path.name[:4] for path in tmp_path.glob("*.photo.png")) == ["000.", "024.", "mine"]


@pytest.mark.parametrize("name", ["results.csv", "logs/seed-0.yaml"])
def test_a_sweep_replaces_only_its_own_files(grid, tmp_path, name):
    put(tmp_path, {name: b"steps: 5"})
    assert_refused(tmp_path, "would replace", "sweep", grid, "--out", tmp_path)


def test_a_sweep_keeps_a_table_that_was_edited(grid, run, tmp_path):
    shutil.copytree(run, tmp_path / "seed-0")
    assert command("sweep", grid, "--out", tmp_path).status == 0
    put(tmp_path, {"results.md": b"My notes"})
    assert "results.kept-1.md" in command("sweep", grid, "--out", tmp_path).err
    assert [path.read_bytes() for path in tmp_path.glob("*.kept-*")] == [b"My notes"]


def test_render_keeps_another_programs_frames(run, tmp_path):
    write_frame_folder(tmp_path, [np.zeros((4, 4, 3), np.uint8)])
    Image.new("RGB", (4, 4)).save(tmp_path / "frame-00700.png")
    assert_refused(tmp_path, "frame-00700.png: splatapp did not write", "render", run, tmp_path, "--seconds", 0.1)


def test_export_keeps_a_file_that_has_its_sidecars_name(run, tmp_path):
    put(tmp_path, {"scene.splat.json": b'{"cameras": []}'})
    assert_refused(tmp_path, "scene.splat.json: the export would replace", "export", run, tmp_path / "scene.splat")


@pytest.mark.parametrize("name", ["sparse/0/cameras.bin", "masks/000.jpg.png", "images/extra.jpg"])
def test_prepare_keeps_what_was_added_to_a_capture_that_it_did_not_finish(tmp_path, monkeypatch, name):
    put(tmp_path / "photos", {f"00{n}.jpg": (SAMPLE / "images" / f"00{n}.jpg").read_bytes() for n in range(4)})
    arguments = "prepare", tmp_path / "photos", tmp_path / "out"
    monkeypatch.setattr(prepare, "run_stage", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(*arguments)
    (tmp_path / "photos" / "003.jpg").unlink()
    put(tmp_path / "out", {name: b"mine"})
    assert_refused(tmp_path / "out", f"would delete {name}", *arguments)
    (tmp_path / "out" / name).unlink()
    with pytest.raises(ZeroDivisionError):
        command(*arguments)
    assert len(contents(tmp_path / "out" / "images")) == 3
